"""Runs git without letting a repository configure it.

Git is never pointed at the repository. It gets an empty git folder of ours and only borrows the
objects, so the repository's config, hooks, grafts, replacements and owner play no part.
"""

import contextlib
import os
import resource
import threading
from collections.abc import Sequence
from functools import cached_property
from typing import IO

from policyfs.git.direct import Uninspectable
from policyfs.git.storage import Storage
from policyfs.linux.paths import is_within
from policyfs.policy.policy import Policy

TIME_LIMIT_SECONDS = 600
MAX_OUTPUT_BYTES = 512 << 20
_MAX_MEMORY_BYTES = 4 << 30
_SETTINGS = """[core]
repositoryformatversion=1
commitGraph=false
multiPackIndex=false
splitIndex=false
untrackedCache=false
protectNTFS=false
[extensions]
objectformat={}
"""


class GitFailed(Uninspectable):
    """It ended with an error of its own."""


class Git:
    def __init__(self, policy: Policy, storage: Storage | None = None) -> None:
        self.storage = storage or Storage()
        self._policy = policy
        self._folders: dict[str, str] = {}

    @cached_property
    def _program(self) -> str:
        return _find_git(self._policy)

    def run(
        self,
        arguments: Sequence[str],
        given: bytes = b"",
        objects: str | None = None,
        hash_name: str = "sha1",
        index: str | None = None,
        source: IO[bytes] | None = None,
        worktree: str | None = None,
    ) -> bytes:
        """Its output. Its input is `given`, or the file `source`."""
        import subprocess  # a start on a repository that has not changed needs no process

        folder = self.folder(hash_name)
        environment = {
            "GIT_DIR": folder,
            "GIT_WORK_TREE": worktree or f"{folder}/tree",
            "GIT_CONFIG_NOSYSTEM": "1",
            "LC_ALL": "C",
            **({"GIT_OBJECT_DIRECTORY": objects} if objects else {}),
            **({"GIT_INDEX_FILE": index} if index else {}),
        }
        with _in_memory(b"") as complaints, _in_memory(given) as prepared:
            process = subprocess.Popen(
                [self._program, *arguments],
                stdin=source or prepared,
                stdout=subprocess.PIPE,
                stderr=complaints,
                env=environment,
                cwd=environment["GIT_WORK_TREE"],
                start_new_session=True,
                umask=0o022,
            )
            alarm = threading.Timer(TIME_LIMIT_SECONDS, process.kill)
            alarm.daemon = True
            alarm.start()
            try:
                with process:
                    with contextlib.suppress(OSError):  # it has ended, or has a lower limit
                        limits = (_MAX_MEMORY_BYTES,) * 2
                        resource.prlimit(process.pid, resource.RLIMIT_DATA, limits)
                    assert process.stdout
                    output = _read_bounded(process.stdout)
                is_late = alarm.finished.is_set()
            finally:
                alarm.cancel()
            if is_late:
                raise Uninspectable(f"git takes longer than {TIME_LIMIT_SECONDS} s")
            if process.returncode:
                complaint = os.fsdecode(os.pread(complaints.fileno(), 300, 0)).partition("\n")[0]
                raise GitFailed(f"git: {complaint or f'exit status {process.returncode}'}")
        return output

    def folder(self, hash_name: str) -> str:
        if hash_name not in self._folders:
            folder = self.storage.new_folder()
            for name in ("refs", "objects", "tree"):
                os.mkdir(f"{folder}/{name}")
            for name, text in (("config", _SETTINGS), ("HEAD", "ref: refs/heads/x")):
                with open(f"{folder}/{name}", "w") as file:
                    file.write(text.format(hash_name))
            self._folders[hash_name] = folder
        return self._folders[hash_name]


def _read_bounded(stream: IO[bytes]) -> bytes:
    chunks, size = [], 0
    while chunk := stream.read(1 << 20):
        chunks.append(chunk)
        if (size := size + len(chunk)) > MAX_OUTPUT_BYTES:
            raise Uninspectable("its history names too many paths at once")
    return b"".join(chunks)


def _in_memory(content: bytes) -> IO[bytes]:
    file = open(os.memfd_create("git"), "w+b")  # noqa: SIM115
    file.write(content)
    file.seek(0)
    return file


def _find_git(policy: Policy) -> str:
    """Not one that a user of the mount could have put there, unless the whole disk is theirs."""
    roots = policy.roots
    reachable = [] if policy.options.insecure_open else list(roots.paths)
    reachable += filter(None, [roots.mountpoint])

    def is_trusted(path: str) -> bool:
        return os.path.isabs(path) and not any(is_within(path, each) for each in reachable)

    for folder in filter(is_trusted, os.get_exec_path()):
        program = os.path.realpath(os.path.join(folder, "git"))
        trusted = is_trusted(program) and is_trusted(os.path.realpath(folder))
        if trusted and os.path.isfile(program) and os.access(program, os.X_OK):
            return program
    raise Uninspectable("there is no git on PATH outside the roots")
