"""What a plot needs of a formula's fit, as typed values. Nothing here draws."""
