"""Drops old runs."""

import contextlib
import functools
import os
import sys
import time

from policyfs.journal import runs
from policyfs.linux.paths import entries

KEPT_SECONDS = 14 * 24 * 3600
KEPT_BYTES = 5_000_000_000
_LONG_LOG_BYTES = 1 << 20
_DROPPED = ".dropped"
_DELETE = "import shutil, sys\nfor folder in sys.argv[1:]: shutil.rmtree(folder, True)"


def _counts_as_newer(run: runs.Run) -> bool:
    """A look with `git status`, or the undo of one file, must not cost the run before it."""
    from policyfs.journal.changes import net_spans
    from policyfs.journal.content import Contents
    from policyfs.journal.history import History

    if run.is_partial_undo:
        return False
    if run.length > _LONG_LOG_BYTES:  # reading it would keep the owner's prompt waiting
        return True
    history = History(run)
    return bool(net_spans(history, Contents(history)))


def prune() -> None:
    finished = [run for run in runs.all_runs() if not run.going]
    oldest, total = time.time() - KEPT_SECONDS, 0
    counts_as_newer = functools.cache(_counts_as_newer)
    for position, run in enumerate(finished):
        total += run.size
        if position and (total > KEPT_BYTES or run.changed < oldest):
            with contextlib.suppress(OSError), run.claimed() as alone:
                if alone and any(map(counts_as_newer, finished[:position])):
                    os.rename(run.folder, run.folder + _DROPPED)
    if dropped := [each.path for each in entries(runs.journal_folder()) if _DROPPED in each.name]:
        import subprocess

        # Deleting gigabytes must not keep the owner's prompt waiting.
        nowhere = subprocess.DEVNULL
        subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _DELETE, *dropped],
            stdin=nowhere,
            stdout=nowhere,
            stderr=nowhere,
            cwd="/",
            start_new_session=True,
        )
