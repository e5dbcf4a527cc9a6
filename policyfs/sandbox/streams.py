"""The command's standard input, output and error.

Pipes, sockets and devices are passed as they are. A file is relayed through a pipe, because
/proc/self/fd would let the command open it anew in any mode. A folder would be a way out.
"""

import fcntl
import os
import sys
import termios
from stat import S_ISDIR, S_ISREG

from policyfs.sandbox import SandboxError
from policyfs.sandbox.relay import Relay
from policyfs.sandbox.terminal import Terminal

_NAMES = ("standard input", "standard output", "standard error")


class Streams:
    def __init__(self) -> None:
        terminals = [number for number in range(len(_NAMES)) if os.isatty(number)]
        self.terminal = Terminal(terminals) if terminals else None
        self._input: Relay | None = None
        self._outputs: list[Relay] = []
        self.inner: list[int] = []
        for number in range(len(_NAMES)):
            own = self.terminal.inner if self.terminal and number in terminals else None
            self.inner.append(own or self._stand_in(number))

    def _stand_in(self, number: int) -> int:
        mode = os.fstat(number).st_mode
        if S_ISDIR(mode):
            raise SandboxError(f"{_NAMES[number]} is a folder, which would lead out of the sandbox")
        if not S_ISREG(mode):
            return os.dup(number)
        if number == 2 and os.path.sameopenfile(1, 2):
            return self.inner[1]  # one pipe keeps their order
        reader, writer = os.pipe()
        os.set_blocking(reader if number else writer, False)
        if number:
            self._outputs.append(Relay(reader, number))
            return writer
        self._input = Relay(number, writer)
        return reader

    def handed_over(self) -> None:
        """Lets go of the pipes, so that the other end notices when the command closes one."""
        kept = {self.terminal.inner if self.terminal else -1, self.inner[0] if self._input else -1}
        for fd in {*self.inner} - kept:
            os.close(fd)
        null = os.open(os.devnull, os.O_RDWR)
        for number in filter(self._is_passed, (0, 1)):
            os.dup2(null, number)
        os.close(null)

    @staticmethod
    def _is_passed(number: int) -> bool:
        return not os.isatty(number) and not S_ISREG(os.fstat(number).st_mode)

    def relays(self) -> list[Relay]:
        relays = [*self._outputs, *filter(None, [self._input])]
        if terminal := self.terminal:
            relays += [terminal.screen, terminal.keys] if terminal.taken else [terminal.screen]
        return [relay for relay in relays if not relay.ended]

    def step(self, relay: Relay) -> None:
        relay.step()
        if relay.ended and relay is self._input:
            os.close(relay.sink)
        elif relay.ended and relay in self._outputs:
            os.close(relay.source)

    def finish(self) -> str | None:
        """Returns a complaint if output was lost."""
        if self.terminal:
            self.terminal.give_back()
        if self._input:  # what the command has not read is left for whoever reads next
            unread = fcntl.ioctl(self.inner[0], termios.FIONREAD, bytes(4))
            ahead = int.from_bytes(unread, sys.byteorder) + len(self._input.pending)
            if ahead := min(ahead, self._input.bytes_read):  # it may have filled the pipe itself
                os.lseek(0, -ahead, os.SEEK_CUR)
        for relay in self._outputs:
            relay.drain()
        lost = (
            f"{_NAMES[each.sink]}: {each.error.strerror}" for each in self._outputs if each.error
        )
        return next(lost, None)
