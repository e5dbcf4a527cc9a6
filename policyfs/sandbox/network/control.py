"""Starts the network's helper, and lets bubblewrap into the namespace that it has made.

The helper is a fork, so it costs no second start of Python, and works while the daemon starts.
It sends one message when the network is ready or has failed, and one more when it ends.
"""

import contextlib
import gc
import json
import os
import signal
import socket
import sys
from collections.abc import Collection, Mapping
from typing import Any, NoReturn, Self

from policyfs.linux import syscalls
from policyfs.sandbox import NetworkError, SetupError
from policyfs.sandbox.network import Plan

MAX_MESSAGE_BYTES = 1 << 16


class Network:
    """Make it before any thread. `variables` are the command's, which may name a proxy."""

    def __init__(self, plan: Plan, variables: Mapping[str, str]) -> None:
        self.report: dict[str, Any] = {}  # filled at the exit
        self._namespaces: list[int] = []
        self._helper = 0
        only_loopback = plan.reach == "nothing" and not plan.ports
        self.arguments = ["--unshare-net"] if only_loopback else []  # for bubblewrap
        if plan.reach == "host" or only_loopback:
            return
        self._channel, far_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with far_end:
            self._helper = os.fork()
            if not self._helper:
                _become_helper(plan, variables, far_end)

    def wait(self, mountpoint: str, dropped: Collection[str] = ()) -> dict[str, str]:
        """Returns once the network is ready, with the variables that the command needs for it.

        Among them is a stand-in for each `dropped` one that named a proxy with its password.
        """
        if not self._helper:
            return {}
        message, self._namespaces, *_ = socket.recv_fds(self._channel, MAX_MESSAGE_BYTES, 2)
        for fd in self._namespaces:
            os.set_inheritable(fd, False)
        ready = json.loads(message or '{"error": "its helper has died"}')
        if ready.get("of_bubblewrap"):
            raise SetupError(f"cannot set up the sandbox: {ready['error']}")
        if "error" in ready:
            raise NetworkError(f"cannot set up the network: {ready['error']}")
        self._channel.send(os.fsencode(mountpoint))
        stand_ins = {name: url for name, url in ready["stand_ins"].items() if name in dropped}
        return stand_ins | dict(ready["variables"])

    def join(self) -> None:
        """For the child that is about to become bubblewrap."""
        for fd in self._namespaces:
            syscalls.join_namespace(fd)

    def stop(self) -> None:
        """Lets the helper end while the caller tidies up the rest."""
        if self._helper:
            self._channel.shutdown(socket.SHUT_WR)
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._helper, signal.SIGCONT)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if not self._helper:
            return
        self.stop()
        last_words = b""
        with self._channel, contextlib.suppress(ConnectionError):
            last_words = self._channel.recv(MAX_MESSAGE_BYTES)
        self.report = json.loads(last_words or '{"died": true}')
        with contextlib.suppress(ChildProcessError):  # the caller may have SIGCHLD ignored
            os.waitpid(self._helper, 0)


def _become_helper(plan: Plan, variables: Mapping[str, str], channel: socket.socket) -> NoReturn:
    try:
        syscalls.signal_at_parents_end(signal.SIGKILL)
        gc.freeze()  # a collection would copy all of the parent's memory
        os.setsid()  # Ctrl-C and Ctrl-Z are for the command
        null = os.open(os.devnull, os.O_RDWR)
        # A copy of the daemon's input, or of a pipe of the caller's, would keep it from ending.
        for fd in {*map(int, os.listdir("/proc/self/fd"))} - {2, null, channel.fileno()}:
            os.dup2(null, fd, inheritable=False)
        from policyfs.sandbox.network import helper

        helper.serve(plan, variables, channel)
    except ConnectionError:
        pass  # the run has ended
    except Exception as error:
        sys.excepthook(type(error), error, error.__traceback__)
    finally:
        os._exit(0)
