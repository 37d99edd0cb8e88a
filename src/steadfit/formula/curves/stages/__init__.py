"""A stage computes what a formula needs before it can be run: an ODE, a root or a convolution."""
