"""Many clients on one mount for a long time: python -m tests.fs.soak SECONDS

Each client repeats random operations in the mount and in a plain folder, and compares the answers.
It fails on a difference, or if the daemon's memory or descriptors grow.
"""

import argparse
import contextlib
import multiprocessing
import random
import shutil
import sys
import tempfile
import time
from pathlib import Path

from tests.fs.calls import outcome
from tests.fs.daemons import descriptors, memory_kib, serving, watches
from tests.fs.operations import Actor, paths_below, random_step
from tests.support import eventually, write_levels, write_rego, write_tree

STEPS_A_ROUND = 200
SAMPLES = 20
MOST_GROWTH = 1.1  # of memory, over the second half of the run


def client(number, base, deadline, counts):
    rng = random.Random(number)
    folders = [base / "plain" / str(number), base / "view" / str(number)]
    while time.monotonic() < deadline:
        for folder in folders:
            folder.mkdir()
        with (
            contextlib.closing(Actor(folders[0])) as plain,
            contextlib.closing(Actor(folders[1])) as mounted,
        ):
            for _ in range(STEPS_A_ROUND):
                step = random_step(rng, paths_below(plain.top))
                assert mounted.apply(step) == plain.apply(step), step
                counts[number] += 1
        assert (base / "view/shared").read_text() == "shared"
        assert outcome((base / "view/secrets/key").read_text) == "ENOENT"
        for folder in folders:
            shutil.rmtree(folder)


def soak(base, seconds, clients):
    write_tree(base, {"plain/": "", "root/shared": "shared", "root/secrets/key": "SECRET"})
    levels = write_levels(base / "levels.json", {"secrets": "hidden"})
    rego = write_rego(base / "policy.rego", f'allow if startswith(input.path, "{base}/root")')
    with serving(base, "root", "-c", levels, "--rego", rego) as (daemon, _, _):
        pid, memory = daemon.pid, []
        idle, start = descriptors(pid), time.monotonic()
        counts = multiprocessing.Array("q", clients, lock=False)
        workers = [
            multiprocessing.Process(target=client, args=[number, base, start + seconds, counts])
            for number in range(clients)
        ]
        for worker in workers:
            worker.start()
        print("seconds  operations  memory KiB  descriptors  watches")
        for sample in range(1, SAMPLES + 1):
            time.sleep(max(0, start + seconds * sample / SAMPLES - time.monotonic()))
            memory.append(memory_kib(pid))
            row = f"{time.monotonic() - start:7.0f} {sum(counts):11} {memory[-1]:11}"
            print(f"{row} {descriptors(pid):12} {watches(pid):8}", flush=True)
        for worker in workers:
            worker.join(120)
            worker.kill()
        failed = sum(worker.exitcode != 0 for worker in workers)
        growth = memory[-1] / memory[SAMPLES // 2 - 1]
        print(f"{failed} of {clients} clients failed; memory x{growth:.2f} over the second half")
        # What stays: the audit log, and the watcher of files with several names.
        eventually(lambda: descriptors(pid) <= idle + 2)
        print(f"descriptors: {idle} before, {descriptors(pid)} after")
        return not failed and growth <= MOST_GROWTH


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seconds", type=float)
    parser.add_argument("--clients", type=int, default=64)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="soak-") as made:
        sys.exit(not soak(Path(made).resolve(), arguments.seconds, arguments.clients))
