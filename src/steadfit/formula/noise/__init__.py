"""What a fit minimises: one class for each kind of noise."""
