"""Who does the arithmetic: threads, a Dask cluster, vector lanes and compiled code."""
