"""Starts a private mount, and asks any mount questions. It holds no policy."""

import contextlib
import errno
import gc
import json
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple, NoReturn, Self

from policyfs.linux import mounts, syscalls

_PREFIX = b"system.policyfs."
_MAX_NAME_BYTES = 255
_MAX_ANSWER_BYTES = 1 << 16


class MountError(Exception):
    """The mount could not be started or is no policyfs mount. The message is one line."""


class Refused(OSError):
    """`cause` is level, chain, readonly, name, root or outside. A hidden path has none."""

    def __init__(self, code: int, cause: str, operation: str) -> None:
        super().__init__(code, os.strerror(code))
        self.cause = cause
        self.operation = operation


class Root(NamedTuple):
    path: str  # on the host
    name: str  # in the mount; empty if the mount has only this root


class Allowed(NamedTuple):
    path: str  # the real host path, with symlinks resolved
    destination: str | None
    level: str


class Mount:
    """Holds the mount by descriptor, so nothing can land on the bare folder if the daemon dies."""

    def __init__(self, mountpoint: str) -> None:
        self.mountpoint = os.path.realpath(mountpoint)
        try:
            self.fd = os.open(self.mountpoint, os.O_PATH | os.O_DIRECTORY)
        except OSError as error:
            raise MountError(f"{mountpoint}: {error.strerror}") from None
        self.top = f"/proc/self/fd/{self.fd}"
        try:
            self.info: dict[str, Any] = json.loads(self._get(_PREFIX + b"info"))
            if os.fstat(self.fd).st_ino != 1:
                raise OSError(errno.ENODATA, "a folder inside a mount")
        except OSError as error:
            os.close(self.fd)
            dead = error.errno == errno.ENOTCONN
            fault = "has lost its daemon" if dead else "is not a policyfs mountpoint"
            raise MountError(f"{mountpoint} {fault}") from None
        self.roots = [Root(**root) for root in self.info["roots"]]

    def close(self) -> None:
        os.close(self.fd)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def relative(self, host_path: str) -> str | None:
        """Where a canonical host path lies below `fd`; None if it is in no root."""
        for root in sorted(self.roots, reverse=True):
            if (host_path + "/").startswith(prefix := root.path.rstrip("/") + "/"):
                return f"{root.name}/{host_path[len(prefix) :]}".strip("/") or "."
        return None

    def level(self, relative: str) -> str:
        return self._fact(relative, b"level")

    def reason(self, relative: str) -> str:
        """What its content has to do with its level. Empty if nothing."""
        return self._fact(relative, b"reason")

    def _fact(self, relative: str, name: bytes) -> str:
        path = f"{self.top}/{relative}"
        return os.getxattr(path, _PREFIX + name, follow_symlinks=False).decode()

    def ask(
        self,
        operation: str,
        path: str,
        destination: str | None = None,
        *,
        recursive: bool | None = None,
        encoding: str | None = None,
    ) -> Allowed:
        """May I do exactly this? Raises `Refused`, or FileNotFoundError as for a missing path.

        It says nothing about whether the path exists. Afterwards the mount shows all that the host
        did before. rm, rename, symlink and readlink do not follow a link in the last place.
        """
        return Allowed(**self._exchange([operation, path, destination, recursive, encoding]))

    def listings(self, path: str, not_entered: Iterable[str] = ()) -> dict[str, list[list[Any]]]:
        """Of some of the folders at and below a path, by real path; the rest must be opened.

        A row is a name, whether it is a folder, and its level unless that is normal.
        """
        answer = self._exchange(["listings", path, "/".join(not_entered), None, None])
        listings: dict[str, list[list[Any]]] = answer["listings"]
        return listings

    def trash(self, path: str, recursive: bool = False) -> None:
        self._act(["trash", path, None, recursive, None])

    def restore(self, path: str) -> None:
        self._act(["restore", path, None, None, None])

    def journal(self, operation: str, path: str, root: str) -> dict[str, Any]:
        """Lists ("changes") or undoes ("undo") this identity's changes, and none outside `root`."""
        return self._act([operation, path, root, None, None])

    def _act(self, question: list[Any]) -> dict[str, Any]:
        answer = self._exchange(question, hold=True)
        self._exchange(["settle", "/", None, None, None])
        return answer

    def _exchange(self, question: list[Any], hold: bool = False) -> dict[str, Any]:
        text = os.fsencode(json.dumps(question, ensure_ascii=False, separators=(",", ":")))
        name = _PREFIX + b"ask." + text
        if hold or len(name) > _MAX_NAME_BYTES:
            name = _PREFIX + b"held." + os.urandom(16).hex().encode()
            os.setxattr(self.top, name, text)
        answer: dict[str, Any] = json.loads(self._get(name))
        if "cause" in answer:
            raise Refused(answer["errno"], answer["cause"], answer["operation"])
        if "errno" in answer:
            raise OSError(answer["errno"], answer.get("message") or os.strerror(answer["errno"]))
        return answer

    def _get(self, name: bytes) -> bytes:
        return syscalls.get_xattr(self.top, name, _MAX_ANSWER_BYTES)


class Launch:
    """A private mount on its way up, so that the caller can do other work meanwhile.

    `options` are the fields of the policy's options. The daemon ends when this process does.
    A caller without threads may give the daemon's main function as `serve`, for a fork to run.
    That saves a second start of Python, and the imports that both need.
    """

    def __init__(
        self, options: Mapping[str, Any], label: str, serve: Callable[[str], None] | None = None
    ) -> None:
        # -P: the working folder may be an untrusted project with a trio.py in it.
        self.daemon = subprocess.Popen(
            [sys.executable, "-P", "-m", "policyfs", "private-mount", label],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
            restore_signals=False,  # Python ignores SIGPIPE, and a fork must go on doing so
            preexec_fn=partial(_become_daemon, serve, label) if serve else None,  # noqa: PLW1509
        )
        assert self.daemon.stdin
        self.daemon.stdin.write(json.dumps(dict(options)).encode() + b"\n")
        self.daemon.stdin.flush()

    def wait(self) -> "PrivateMount":
        assert self.daemon.stdout
        report = json.loads(self.daemon.stdout.readline() or '{"error": "the daemon has died"}')
        if "error" in report:
            self.daemon.communicate()
            raise MountError(report["error"])
        return PrivateMount(self.daemon, report)


def _become_daemon(serve: Callable[[str], None], label: str) -> NoReturn:
    """In place of the exec, which `Popen` takes for done once our descriptors are closed."""
    try:
        gc.freeze()  # no object of the parent's may close a descriptor whose number we reuse
        gc.enable()  # `Popen` has turned it off
        os.closerange(3, max(map(int, os.listdir("/proc/self/fd"))) + 1)
        if not sys.flags.safe_path:
            del sys.path[0]  # as -P does
        serve(label)
        os._exit(0)
    except Exception as error:
        sys.excepthook(type(error), error, error.__traceback__)
    finally:
        os._exit(1)


class PrivateMount(Mount):
    def __init__(self, daemon: "subprocess.Popen[bytes]", report: dict[str, Any]) -> None:
        super().__init__(report["mountpoint"])
        self.daemon = daemon
        self.private_paths: list[str] = report["private_paths"]  # for a sandbox to cover
        self.start_report = report
        self.end_report: dict[str, Any] = {}  # filled by `close`, unless the daemon died
        self._attached = True

    def detach(self) -> None:
        """Takes the mount out of the file tree. It works on through `fd` and through bind mounts,
        and the kernel removes it when they go, whoever is killed."""
        if self._attached:
            self._attached = False
            with contextlib.suppress(OSError):
                mounts.unmount(self.mountpoint, lazy=True)
            with contextlib.suppress(OSError):
                os.rmdir(self.mountpoint)

    def wake(self) -> None:
        """If the daemon has been stopped, no process that waits for it can end."""
        self.daemon.send_signal(signal.SIGCONT)

    def close(self) -> None:
        self.wake()
        self.detach()
        super().close()
        try:
            report = self.daemon.communicate(timeout=10)[0]
        except subprocess.TimeoutExpired:
            self.daemon.kill()
            return
        self.end_report = json.loads(report or "{}")
