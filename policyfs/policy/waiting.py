"""Slow work inside a decision, without making decisions asynchronous.

A request is decided and carried out in one uninterrupted step, so nothing on the mount can change
between the two. When the decision needs something slow (a remote evaluator, a scan), `wait_for`
raises `Pending` before anything has changed. The daemon runs the jobs in threads, then starts the
request again with their results at hand. Everywhere else the job simply runs.
"""

import threading
from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeVar, cast

T = TypeVar("T")
Jobs = dict[Hashable, Callable[[], Any]]


class Pending(Exception):
    def __init__(self, jobs: Jobs) -> None:
        self.jobs = jobs


class _Request(threading.local):
    results: dict[Hashable, Any] | None = None  # None on threads that may block
    current: object = None  # another object each time that a handler starts


request = _Request()


def wait_for(key: Hashable, job: Callable[[], T]) -> T:
    """The job's result. It is kept for the current request only."""
    results = request.results
    if results is None:
        return job()
    if key not in results:
        raise Pending({key: job})
    return cast(T, results[key])


def for_each(items: Iterable[T], action: Callable[[T], object]) -> None:
    """Applies the action to all items, and waits once for all that they need."""
    jobs: Jobs = {}
    for item in items:
        try:
            action(item)
        except Pending as pending:
            jobs.update(pending.jobs)
    if jobs:
        raise Pending(jobs)
