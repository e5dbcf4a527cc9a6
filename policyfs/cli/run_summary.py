"""What `run` says about the command's changes when it ends."""

from collections.abc import Iterator, Sequence

from policyfs.journal import runs
from policyfs.owner.changes import Report
from policyfs.policy.levels import PolicyError

_MAX_NAMED = 3


def summary_lines(run_id: str) -> Iterator[str]:
    try:
        summary = Report(runs.find(run_id)).summary()
    except PolicyError:
        return  # it changed nothing
    if summary.attention:
        named = [f"{name} ({why})" for name, why in summary.attention]
        yield f"can run outside the sandbox: {_some(named)}"
    parts = [str(summary.counts)] * any(summary.counts)
    if summary.folded:
        parts.append(f"changes in {_some([f'{name}/' for name in summary.folded])}")
    if parts:
        yield "; ".join(parts)
        yield "see them with `policyfs diff` or `policyfs review`; `policyfs undo` takes them back"


def _some(names: Sequence[str]) -> str:
    more = len(names) - _MAX_NAMED
    return ", ".join(names[:_MAX_NAMED]) + (f" and {more:,} more" if more > 0 else "")
