"""Time limits, worker processes here or on a cluster, and the cache of their results."""

from safehold_offline.jobs.workers import Deadline, Workers

__all__ = ["Deadline", "Workers", "workers_for"]


def workers_for(jobs: int | None, scheduler: str | None, deadline: Deadline) -> Workers:
    """On this machine, or on the Dask cluster with this address."""
    if not scheduler:
        return Workers(jobs)
    from safehold_offline.jobs.cluster import Cluster  # an extra, and slow to load

    return Cluster(scheduler, Workers(jobs), deadline)
