"""The sandbox's network namespace, as the helper holds it.

One thread lives inside and makes sockets for the others, which stay on the host's network. The
command has no capability in the user namespace that owns it, so it can change nothing there.
"""

import json
import os
import queue
import socket
import struct
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from policyfs.linux import syscalls
from policyfs.sandbox import SandboxError, SetupError
from policyfs.sandbox.network import netlink
from policyfs.sandbox.network.relays import in_background

_Result = TypeVar("_Result")
_LINK = struct.Struct("BxHiII")
_NEW_LINK, _UP = 16, 1


class Namespace:
    """Make it before any thread: a process with several cannot join a user namespace."""

    def __init__(self) -> None:
        # Root gets none. It would be that namespace's owner, who has every capability there.
        self.descriptors = [] if os.geteuid() == 0 else [_enter_new_user_namespace()]
        self._calls: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        in_background(self._answer_calls)
        try:
            self.call(syscalls.enter_new_network)
            self.netlink = self.call(netlink.Netlink)
            self.netlink.change(_NEW_LINK, _LINK.pack(0, 0, netlink.LOOPBACK_DEVICE, _UP, _UP))
        except OSError as error:
            raise SandboxError(f"a new network namespace: {error.strerror}") from None
        self.fd = self.call(lambda: os.open("/proc/thread-self/ns/net", os.O_RDONLY))
        self.descriptors.append(self.fd)  # in the order in which to join them

    def call(self, function: Callable[[], _Result]) -> _Result:
        """Runs it inside."""
        answers: queue.SimpleQueue[Any] = queue.SimpleQueue()

        def attempt() -> None:
            try:
                answers.put(function())
            except Exception as error:
                answers.put(error)

        self._calls.put(attempt)
        if isinstance(answer := answers.get(), Exception):
            raise answer
        return answer  # type: ignore[no-any-return]

    def new_socket(
        self, family: int, kind: int = socket.SOCK_STREAM, protocol: int = 0
    ) -> socket.socket:
        return self.call(lambda: socket.socket(family, kind, protocol))

    def _answer_calls(self) -> None:
        while True:
            self._calls.get()()


def _enter_new_user_namespace() -> int:
    """bubblewrap makes it, since AppArmor may let no other program. It waits while we map the ids,
    and then ends, because its empty file tree has no program to run."""
    uid, gid = os.geteuid(), os.getegid()
    command = ["bwrap", "--unshare-user", "--userns-block-fd", "0", "--info-fd", "1", "/none"]
    pipe = subprocess.PIPE
    try:
        maker = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe)
    except FileNotFoundError:
        raise SetupError("bwrap is not installed; install the bubblewrap package") from None
    assert maker.stdout
    if not (info := maker.stdout.read()):
        raise SetupError(" ".join(os.fsdecode(maker.communicate()[1]).split()))
    child = Path(f"/proc/{json.loads(info)['child-pid']}")
    (child / "setgroups").write_text("deny")
    (child / "uid_map").write_text(f"{uid} {uid} 1")
    (child / "gid_map").write_text(f"{gid} {gid} 1")
    fd = os.open(child / "ns/user", os.O_RDONLY)
    syscalls.join_namespace(fd)
    in_background(maker.communicate)
    return fd
