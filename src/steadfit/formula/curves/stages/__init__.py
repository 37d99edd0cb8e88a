"""What is worked out before a formula can be run: an integral, a root or a convolution."""
