"""What is wrong with a fit, or worth knowing about it. Each file makes one kind of finding."""
