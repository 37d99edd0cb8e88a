"""The two ways to draw a `Chart`: with Matplotlib, and as numbers for the browser."""
