"""Copies bytes between one of the caller's descriptors and one of the sandbox's."""

import os
import select

_CHUNK = 1 << 16
_MOST_CHUNKS_BUFFERED = 64


class Relay:
    """The sandbox's end must not block, so that a command which stops reading holds up nothing."""

    def __init__(self, source: int, sink: int) -> None:
        self.source = source
        self.sink = sink
        self.pending = b""
        self.last_read = b""
        self.bytes_read = 0
        self.ended = False
        self.error: OSError | None = None

    def step(self) -> bool:
        """Call it when the sink is writable if bytes are pending, else when the source is ready."""
        try:
            if not self.pending:
                self.pending = self.last_read = os.read(self.source, _CHUNK)
                self.bytes_read += len(self.pending)
                self.ended = not self.pending
            if self.pending:
                self.pending = self.pending[os.write(self.sink, self.pending) :]
        except BlockingIOError:
            return False
        except OSError as error:
            self.ended, self.error = True, error
        return not self.ended

    def drain(self) -> None:
        """Passes on what the sandbox has written so far."""
        for _ in range(_MOST_CHUNKS_BUFFERED):
            if self.ended or not (self.step() or self.pending):
                return
            while self.pending and not self.ended:
                select.select([], [self.sink], [])
                self.step()

    def read_typed_ahead(self, end_of_file: bytes) -> None:
        """For a terminal in line mode. Once it is raw, a waiting Ctrl-D would arrive as a NUL."""
        while select.select([self.source], [], [], 0)[0] and len(self.pending) < _CHUNK:
            line = os.read(self.source, _CHUNK)
            self.pending += line or end_of_file
            if not line:
                return
