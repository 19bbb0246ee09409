from threadpoolctl import threadpool_info, threadpool_limits

from minitrans.workers import Workers


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_blas_gets_its_threads_back_when_callers_overlap():
    """As when two threads translate, and the first to start is the first to end."""
    with threadpool_limits(2, "blas"):
        before = blas_threads()
        first, second = Workers(1).__enter__(), Workers(1).__enter__()
        first.__exit__()
        assert 2 not in blas_threads() or len(blas_threads()) > 1  # a later library is not held
        second.__exit__()
        assert blas_threads() == before
