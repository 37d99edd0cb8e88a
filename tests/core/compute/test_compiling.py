from numba import njit

from steadfit.core.compute.compiling import cached


def double(x):
    return 2 * x


def test_a_kernel_compiles_where_no_cache_can_be_written():
    # Numba finds no folder for a function without a file, as for one on a read-only disk.
    homeless = type(double)(double.__code__.replace(co_filename="/no/such/file.py"), globals())
    assert cached(njit, nogil=True)(homeless)(21) == 42
