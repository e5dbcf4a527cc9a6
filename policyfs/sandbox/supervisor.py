"""Stands in for the command outside the sandbox: its signals, its stops and its terminal."""

import contextlib
import os
import select
import signal
from collections.abc import Callable

from policyfs.sandbox import init
from policyfs.sandbox.streams import Streams
from policyfs.sandbox.terminal import Terminal

_FOR_THE_JOB = (signal.SIGINT, signal.SIGQUIT, signal.SIGTSTP, signal.SIGHUP)
_FOR_THE_COMMAND = (signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM)
_WANTS_TERMINAL = (signal.SIGTTIN, signal.SIGTTOU)


class Supervisor:
    """From its creation, signals are kept for the command."""

    def __init__(self, channel: int, streams: Streams, on_signal: Callable[[], None]) -> None:
        self._channel = channel
        self._streams = streams
        self._terminal = streams.terminal
        self._signals, waker = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
        for number in (*_FOR_THE_JOB, *_FOR_THE_COMMAND, signal.SIGWINCH):
            if signal.getsignal(number) is not signal.SIG_IGN:
                signal.signal(number, lambda *_: on_signal())

    def wait(self) -> int:
        """The command's wait status."""
        terminal = self._terminal
        if terminal and terminal.wanted_at_once():
            terminal.take()
        while True:
            relays = self._streams.relays()
            sources = [self._channel, self._signals]
            sources += [relay.source for relay in relays if not relay.pending]
            listening = terminal and not terminal.taken and terminal.awaits_line()
            if terminal and listening:
                sources.append(terminal.keys.source)
            sinks = [relay.sink for relay in relays if relay.pending]
            readable, writable, _ = select.select(sources, sinks, [])
            for relay in relays:
                if relay.sink in writable if relay.pending else relay.source in readable:
                    self._streams.step(relay)
            if terminal and listening and terminal.keys.source in readable:
                self._take_typed_line(terminal)
            if self._signals in readable:
                for number in os.read(self._signals, 256):
                    self._pass_on(number)
            if self._channel in readable:
                letter, status = init.receive(self._channel)
                if letter != init.CHANGED:
                    return signal.SIGKILL  # the sandbox was killed as a whole
                if not os.WIFSTOPPED(status):
                    return status
                self._stopped(os.WSTOPSIG(status))

    def _take_typed_line(self, terminal: Terminal) -> None:
        if terminal.awaits_line():  # a pager may have claimed the keys while we waited
            self._resume(in_front=True)

    def _pass_on(self, number: int) -> None:
        if number != signal.SIGWINCH:
            self._send(init.SIGNAL_JOB if number in _FOR_THE_JOB else init.SIGNAL, number)
        elif self._terminal:
            self._terminal.copy_size()
            if not self._terminal.taken:
                self._send(init.SIGNAL_JOB, number)

    def _stopped(self, number: int) -> None:
        terminal = self._terminal
        if terminal is None:
            if number == signal.SIGTSTP:
                _suspend(os.getpid(), number)
                self._resume(in_front=False)
            return
        asked = number in _WANTS_TERMINAL
        if not (asked and terminal.in_foreground()):
            # A raw terminal has not told the rest of the caller's job of the Ctrl-Z.
            whom = 0 if terminal.taken else os.getpid()
            terminal.give_back()
            _suspend(whom, number if asked else signal.SIGTSTP)
        self._resume(terminal.in_foreground() if asked else terminal.wanted_at_once())

    def _resume(self, in_front: bool) -> None:
        if self._terminal:
            self._terminal.copy_size()
            if in_front:
                self._terminal.take()
        self._send(init.RESUME, in_front)

    def _send(self, letter: bytes, number: int) -> None:
        with contextlib.suppress(ConnectionError):
            init.send(self._channel, letter, number)


def _suspend(whom: int, number: int) -> None:
    """Returns once we are continued."""
    handler = signal.signal(number, signal.SIG_DFL)
    os.kill(whom, number)
    signal.signal(number, handler)
