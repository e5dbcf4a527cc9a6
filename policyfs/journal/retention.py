"""Drops old runs."""

import contextlib
import os
import sys
import time

from policyfs.journal import runs
from policyfs.linux.paths import entries

KEPT_SECONDS = 14 * 24 * 3600
KEPT_BYTES = 5_000_000_000
_DROPPED = ".dropped"
_DELETE = "import shutil, sys\nfor folder in sys.argv[1:]: shutil.rmtree(folder, True)"


def prune() -> None:
    finished = [run for run in runs.all_runs() if not run.going]
    oldest, total = time.time() - KEPT_SECONDS, 0
    for position, run in enumerate(finished):
        total += run.size
        if position and (total > KEPT_BYTES or run.changed < oldest):
            with contextlib.suppress(OSError), run.claimed() as alone:
                if alone:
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
