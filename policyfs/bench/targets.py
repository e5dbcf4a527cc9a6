"""The filesystems that are measured, each started by its own command line."""

import contextlib
import subprocess
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from policyfs.bench import rules
from policyfs.bench.lab import POLICYFS, Lab, has_ended, last_words, memory_file, ms_since
from policyfs.bench.results import BenchError

_MOUNT_TIMEOUT_MS = 60_000
_REFUSALS = {rules.HIDDEN_FILE: FileNotFoundError, rules.DENIED_FILE: PermissionError}


class Target(NamedTuple):
    name: str
    root: Path
    command: Sequence[str] = ()  # serves in the foreground, given a mountpoint; none for the disk
    refuses: Sequence[str] = ()


class Mounted(NamedTuple):
    view: Path
    pid: int = 0
    ms: float = 0  # from starting the daemon to its first answer


def policyfs_target(
    lab: Lab, name: str, root: Path, count: int = rules.USUAL_RULES, with_rego: bool = True
) -> Target:
    command = [
        *POLICYFS,
        "mount",
        "-f",
        *rules.write_policy(lab.scratch, count, with_rego),
        str(root),
    ]
    refuses = [rules.HIDDEN_FILE, rules.DENIED_FILE] if with_rego else [rules.HIDDEN_FILE]
    return Target(name, root, command, refuses if count else ())


def peer_targets(lab: Lab) -> list[Target]:
    """Those that are wanted and installed. Each has a root of its own, yet to be filled."""
    (lab.scratch / "lower").mkdir()
    (lab.scratch / "work").mkdir()
    layers = "lowerdir=lower,upperdir=fuse-overlayfs,workdir=work"
    commands = {
        "disk": [],
        "bindfs": ["bindfs", "-f", "--no-allow-other", "-o", "big_writes,kernel_cache", "bindfs"],
        "fuse-overlayfs": ["fuse-overlayfs", "-f", "-o", layers],
    }
    return [
        Target(name, lab.scratch / name, command)
        for name, command in commands.items()
        if name in lab.settings.peers and lab.has(name, *command[:1])
    ]


@contextlib.contextmanager
def mounted(
    lab: Lab, target: Target, variables: Mapping[str, str] | None = None
) -> Iterator[Mounted]:
    """A new daemon, with nothing of the tree in its caches or in the kernel's caches of it."""
    if not target.command:
        yield Mounted(target.root)
        return
    with (
        memory_file() as log,
        contextlib.ExitStack() as daemons,
        mountpoint(lab) as view,
    ):
        started = time.perf_counter()
        daemon = daemons.enter_context(
            lab.start(*target.command, view, stdout=log, stderr=log, env=variables or {})
        )
        while not view.is_mount():
            if has_ended(daemon, within=0.001) or ms_since(started) > _MOUNT_TIMEOUT_MS:
                raise BenchError(f"{target.name} did not mount: {last_words(log)}")
        yield Mounted(view, daemon.pid, ms_since(started))
        expect_policy_in_force(view, target.refuses)


@contextlib.contextmanager
def mountpoint(lab: Lab) -> Iterator[Path]:
    """An empty folder. Whatever is mounted on it is taken away afterwards."""
    view = Path(tempfile.mkdtemp(prefix="view-", dir=lab.scratch))
    try:
        yield view
    finally:
        command = ["fusermount3", "-quz", str(view)]
        subprocess.run(command, capture_output=True, start_new_session=True, check=False)


def expect_policy_in_force(view: Path, refused: Iterable[str] = _REFUSALS) -> None:
    for name in refused:
        with contextlib.suppress(_REFUSALS[name]):
            (view / name).read_bytes()
            raise BenchError(f"wrong result: the policy let {name} be read")
