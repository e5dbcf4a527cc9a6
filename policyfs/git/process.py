"""Runs git without letting a repository configure it.

Git is never pointed at the repository. It gets an empty git folder of ours and only borrows the
objects, so the repository's config, hooks, grafts, replacements and owner play no part.
"""

import contextlib
import os
import resource
import threading
import time
from collections.abc import Iterator, Sequence
from typing import IO

from policyfs.git.files import Uninspectable, cache_folder
from policyfs.linux.paths import is_within
from policyfs.policy.locations import state_folder
from policyfs.policy.policy import Policy

TIME_LIMIT_SECONDS = 120
_MAX_MEMORY_BYTES = 2 << 30
_SETTINGS = "[core]\nrepositoryformatversion=1\nbare=true\n[extensions]\nobjectformat={}\n"


class Git:
    """For one inspection, whose time limit starts now."""

    def __init__(self, policy: Policy) -> None:
        self._program = _find_git(policy)
        self._deadline = time.monotonic() + TIME_LIMIT_SECONDS

    def check_time(self) -> None:
        if time.monotonic() >= self._deadline:
            raise Uninspectable(f"it takes longer than {TIME_LIMIT_SECONDS} s")

    @contextlib.contextmanager
    def running(
        self,
        arguments: Sequence[str],
        given: bytes | None = None,
        objects: str | None = None,
        hash_name: str = "sha1",
    ) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
        """Its input and output. With `given`, that is all its input."""
        import subprocess  # a repository that has not changed needs no process

        environment = {
            "GIT_DIR": _empty_git_folder(hash_name),
            "GIT_CONFIG_NOSYSTEM": "1",
            "LC_ALL": "C",
            **({"GIT_OBJECT_DIRECTORY": objects} if objects else {}),
        }
        with _in_memory(b"") as complaints, _in_memory(given or b"") as prepared:
            process = subprocess.Popen(
                [self._program, *arguments],
                stdin=subprocess.PIPE if given is None else prepared,
                stdout=subprocess.PIPE,
                stderr=complaints,
                env=environment,
                cwd="/",
                start_new_session=True,
            )
            alarm = threading.Timer(self._deadline - time.monotonic(), process.kill)
            alarm.start()
            try:
                with contextlib.suppress(BrokenPipeError, EOFError), process:
                    with contextlib.suppress(OSError):  # it has ended, or has a lower limit
                        resource.prlimit(
                            process.pid, resource.RLIMIT_DATA, (_MAX_MEMORY_BYTES,) * 2
                        )
                    assert process.stdout
                    yield process.stdin or prepared, process.stdout
            finally:
                alarm.cancel()
                alarm.join()
            self.check_time()
            # Git only complains of a damaged pack, and goes on as if it held nothing.
            complaint = os.fsdecode(os.pread(complaints.fileno(), 300, 0)).partition("\n")[0]
            if process.returncode or complaint:
                raise Uninspectable(f"git: {complaint or f'exit status {process.returncode}'}")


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


def _empty_git_folder(hash_name: str) -> str:
    folder = os.path.join(cache_folder(), hash_name)
    if not os.path.exists(f"{folder}/HEAD"):
        for each in (state_folder(), cache_folder(), f"{folder}/refs", f"{folder}/objects"):
            os.makedirs(each, 0o700, exist_ok=True)
        for name, text in (("config", _SETTINGS.format(hash_name)), ("HEAD", "ref: refs/heads/x")):
            draft = f"{folder}/{os.urandom(4).hex()}"
            with open(draft, "w") as file:
                file.write(text)
            os.replace(draft, f"{folder}/{name}")
    return folder
