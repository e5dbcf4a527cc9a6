"""Asks the gate whether an entry may be read, written and deleted."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor

from policyfs.policy.classifier import Place
from policyfs.policy.decision import Denied
from policyfs.policy.gate import Gate
from policyfs.policy.links import follow

# Each use that is refused although the level allows it, and the reason.
Refusals = tuple[tuple[str, str], ...]

BATCH = 2000
_inherited: tuple[Gate, Sequence[Place]]  # in a worker: what it was forked with


def refusals(gate: Gate, place: Place, is_folder: bool, link_text: str | None) -> Refusals:
    def read(place: Place) -> None:
        if is_folder:
            gate.list(place)
        elif link_text is not None:
            gate.read_link(place, follow(gate.classifier, place.parent, link_text))
        else:
            gate.open(place, os.O_RDONLY)

    uses: dict[str, Callable[[Place], object]]
    uses, refused = {"read": read, "write": gate.change, "delete": gate.remove}, []
    for use, attempt in uses.items():
        try:
            attempt(place)
        except Denied as denied:
            if denied.decision.cause in ("chain", "outside"):
                refused.append((use, denied.decision.reason))
    return tuple(refused)


def refusals_of_files(gate: Gate, files: Sequence[Place]) -> Iterator[Refusals]:
    """In order, on all cores. Only for a local chain: forks must not share a connection."""
    if len(files) <= BATCH:
        yield from (refusals(gate, place, False, None) for place in files)
        return
    starts = range(0, len(files), BATCH)
    workers = min(len(os.sched_getaffinity(0)), len(starts))
    fork = multiprocessing.get_context("fork")
    with ProcessPoolExecutor(workers, fork, _inherit, (gate, files)) as pool:
        for batch in pool.map(_judge_batch, starts):
            yield from batch


def _inherit(gate: Gate, files: Sequence[Place]) -> None:
    global _inherited  # noqa: PLW0603
    _inherited = gate, files
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """A worker whose parent was killed would wait for work for ever."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _judge_batch(start: int) -> list[Refusals]:
    gate, files = _inherited
    return [refusals(gate, place, False, None) for place in files[start : start + BATCH]]
