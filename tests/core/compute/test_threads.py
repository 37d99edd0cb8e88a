import threading

from threadpoolctl import threadpool_info, threadpool_limits

from steadfit.core.compute.caching import cached_property
from steadfit.core.compute.threads import threads


def test_threads_work_out_a_cached_property_side_by_side():
    both_inside = threading.Barrier(2, timeout=20)

    class Slab:
        @cached_property
        def turn(self):
            return both_inside.wait()

    slabs = [Slab(), Slab()]
    with threads(2) as pool:
        turns = pool.map(lambda slab: slab.turn, slabs)
    assert sorted(turns) == [0, 1] and turns == [slab.turn for slab in slabs]


def test_blas_has_one_thread_within_a_fit_and_its_own_after():
    def counts():
        return {one["num_threads"] for one in threadpool_info() if one["user_api"] == "blas"}

    with threadpool_limits(2, "blas"):
        with threads(None), threads(1):
            assert counts() == {1}
        assert counts() == {2}
