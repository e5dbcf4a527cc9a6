"""A terminal of the command's own, so that it cannot type into the caller's or outlast its turn.

Keys are relayed only while the command is the terminal's foreground job. In a pipeline or in the
background it starts without them, and gets them when it asks, so that `| less` keeps working.
"""

import contextlib
import fcntl
import os
import termios
import tty
from typing import Any

from policyfs.sandbox.relay import Relay

_OUTPUT_FLAGS, _LOCAL_FLAGS, _KEYS = 1, 3, 6


class Terminal:
    def __init__(self, streams: list[int]) -> None:
        """`streams` are those of 0, 1 and 2 that are terminals."""
        self._outer = streams[0]
        self._is_input = 0 in streams
        self._interactive = streams[:2] == [0, 1]
        self._master, self.inner = os.openpty()
        os.set_blocking(self._master, False)
        self._saved: list[Any] | None = None
        self._original = termios.tcgetattr(self._outer)
        if self.in_foreground():  # otherwise these are the modes of the shell's line editor
            termios.tcsetattr(self.inner, termios.TCSANOW, self._original)
        if not self._interactive:  # the outer terminal goes on translating for the whole pipeline
            modes = termios.tcgetattr(self.inner)
            modes[_OUTPUT_FLAGS] &= ~termios.OPOST
            termios.tcsetattr(self.inner, termios.TCSANOW, modes)
        self.keys = Relay(self._outer, self._master)
        self.screen = Relay(self._master, next((each for each in streams if each), 0))
        self.copy_size()

    @property
    def taken(self) -> bool:
        return self._saved is not None

    def in_foreground(self) -> bool:
        try:
            return os.tcgetpgrp(self._outer) == os.getpgrp()
        except OSError:
            return True  # not our controlling terminal, so there is no job control

    def wanted_at_once(self) -> bool:
        return self._interactive and self.in_foreground()

    def awaits_line(self) -> bool:
        """Whether a typed line is meant for the command, which may poll rather than ask."""
        try:
            by_line = termios.tcgetattr(self._outer)[_LOCAL_FLAGS] & termios.ICANON
        except termios.error:
            return False
        return bool(self._is_input and by_line and self.in_foreground())

    def interrupt_was_typed(self) -> bool:
        return self._original[_KEYS][termios.VINTR] in self.keys.last_read

    def take(self) -> None:
        if self.taken:
            return
        with contextlib.suppress(termios.error):
            saved = termios.tcgetattr(self._outer)
            self.keys.read_typed_ahead(saved[_KEYS][termios.VEOF])
            tty.setraw(self._outer, termios.TCSANOW)
            self._saved = saved
            if not self._interactive:
                modes = termios.tcgetattr(self._outer)
                modes[_OUTPUT_FLAGS] = saved[_OUTPUT_FLAGS]
                termios.tcsetattr(self._outer, termios.TCSANOW, modes)

    def give_back(self) -> None:
        self.screen.drain()
        if self._saved is not None:
            with contextlib.suppress(termios.error):
                termios.tcsetattr(self._outer, termios.TCSANOW, self._saved)
            self._saved = None

    def copy_size(self) -> None:
        with contextlib.suppress(OSError):
            size = fcntl.ioctl(self._outer, termios.TIOCGWINSZ, bytes(8))
            fcntl.ioctl(self._master, termios.TIOCSWINSZ, size)
