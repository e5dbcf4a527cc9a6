"""Starts bubblewrap with `init.py` as its first process."""

import marshal
import os
import socket
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from policyfs.sandbox import SandboxError, SetupError, init, syscall_filter
from policyfs.sandbox.network.control import Network
from policyfs.sandbox.streams import Streams
from policyfs.sandbox.toolchains import INTERPRETER

_ISOLATION = (
    *("--unshare-pid", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup-try"),
    *("--cap-drop", "ALL", "--new-session", "--die-with-parent", "--as-pid-1"),
)


class Bubblewrap:
    def __init__(self, network: Network) -> None:
        self._network = network
        self._fds: list[int] = []
        self._words = [*_ISOLATION, "--seccomp", self.data(syscall_filter.program())]
        if os.geteuid() == 0:
            self._words += ["--cap-add", "CAP_SETPCAP"]  # for `init`, which gives it up
        self._words += network.arguments
        self.channel, self._far_end = (
            end.detach() for end in socket.socketpair(type=socket.SOCK_SEQPACKET)
        )

    def data(self, content: bytes) -> str:
        """A descriptor from which the content can be read in the sandbox, until it has started."""
        self._fds.append(fd := os.memfd_create("policyfs"))
        with open(fd, "wb", closefd=False) as file:
            file.write(content)
            file.seek(0)
        return str(fd)

    def start(
        self,
        layout: Sequence[str],
        command: Sequence[str],
        environment: Mapping[str, str],
        streams: Streams,
    ) -> None:
        """Returns once the sandbox is complete and the command is starting."""
        terminal = streams.terminal
        orders = (
            [*map(os.fsencode, command)],
            {os.fsencode(name): os.fsencode(value) for name, value in environment.items()},
            streams.inner,
            terminal.inner if terminal else None,
            bool(terminal and terminal.wanted_at_once()),
        )
        options = b"".join(os.fsencode(word) + b"\0" for word in (*self._words, *layout))
        script = f"/proc/self/fd/{self.data(Path(init.__file__).read_bytes())}"
        first = [INTERPRETER, "-ISB", script, str(self._far_end), self.data(marshal.dumps(orders))]
        try:
            self._process = subprocess.Popen(
                ["bwrap", "--args", self.data(options), *first],
                pass_fds=[*self._fds, self._far_end, *streams.inner],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                start_new_session=True,
                preexec_fn=self._network.join,  # noqa: PLW1509 (it takes no lock)
            )
        except FileNotFoundError:
            raise SandboxError("bwrap is not installed; install the bubblewrap package") from None
        for fd in (*self._fds, self._far_end):
            os.close(fd)
        if init.receive(self.channel)[0] != init.READY:
            complaint = " ".join(os.fsdecode(self._process.communicate()[1]).split())
            raise SetupError(f"cannot set up the sandbox: {complaint}")

    def stop(self) -> None:
        """Returns once no process is left in the sandbox."""
        os.close(self.channel)
        self._process.communicate()
