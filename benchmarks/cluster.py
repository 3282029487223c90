"""The Dask cluster of the distributed benchmarks: local worker processes."""

from distributed import Client

N_WORKERS = 2


def start(**options):
    """Return the client of a new cluster, which becomes the default."""
    return Client(
        n_workers=N_WORKERS,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        **options,
    )
