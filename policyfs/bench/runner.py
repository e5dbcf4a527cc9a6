"""Runs the chosen suites, each in a scratch folder of its own."""

import contextlib
import signal
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from policyfs.bench import mcp_suite, mount_suites, scale_suite, tools_suite
from policyfs.bench.lab import Lab, open_lab
from policyfs.bench.machine import describe_machine
from policyfs.bench.results import Table
from policyfs.bench.settings import Settings

_SUITES: dict[str, Callable[[Lab], list[Table]]] = {
    "mount": mount_suites.against_peers,
    "policy": mount_suites.against_other_policies,
    "tools": tools_suite.measure,
    "scale": scale_suite.measure,
    "mcp": mcp_suite.measure,
}
_ENDINGS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def run_suites(settings: Settings, show: Callable[[str, str, float], None]) -> dict[str, Any]:
    """`show` is given the suite, its present activity and the fraction of it that is done."""
    report: dict[str, Any] = {"settings": settings._asdict(), "tables": [], "notes": []}
    with _interruptible_once():
        for suite in filter(settings.chosen, settings.suites):
            with open_lab(settings, partial(show, suite)) as lab:
                if "machine" not in report:
                    report["machine"] = describe_machine(lab)
                summaries = [table.summary() for table in _SUITES[suite](lab)]
                report["tables"] += [summary for summary in summaries if summary["rows"]]
                report["notes"] += [note for note in lab.notes if note not in report["notes"]]
                lab.show("cleaning up")
    return report


@contextlib.contextmanager
def _interruptible_once() -> Iterator[None]:
    """The first signal starts the clean-up, and a second cannot cut it short."""

    def interrupt(*_: object) -> None:
        for ending in _ENDINGS:
            signal.signal(ending, signal.SIG_IGN)
        raise KeyboardInterrupt

    before = {ending: signal.getsignal(ending) for ending in _ENDINGS}
    for ending, handler in before.items():
        if handler != signal.SIG_IGN:  # as under nohup
            signal.signal(ending, interrupt)
    try:
        yield
    finally:
        for ending, handler in before.items():
            signal.signal(ending, handler)
