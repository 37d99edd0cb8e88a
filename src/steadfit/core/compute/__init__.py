"""This package runs the arithmetic: on threads, on a Dask cluster and in compiled SIMD code."""
