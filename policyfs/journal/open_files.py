"""How a run's last write left each file that it still has open.

The log says that only at the close. Until then, and after a kill, this tells the owner's edits from
the run's. A file has a slot only between two writes. Undo does not depend on it.
"""

import contextlib
import os

from policyfs.journal import log
from policyfs.journal.log import State

_TEXT_BYTES = 246
_BLANK = log.line("[]".ljust(_TEXT_BYTES))


class OpenFiles:
    def __init__(self, folder: str) -> None:
        self._fd = os.open(f"{folder}/open", os.O_WRONLY)
        self._free: list[int] = []
        self._count = 0

    def note(self, found: os.stat_result) -> int:
        """Returns the slot."""
        if self._free:
            slot = self._free.pop()
        else:
            slot, self._count = self._count, self._count + 1
        self._write(slot, log.line(log.state_text(found).ljust(_TEXT_BYTES)))
        return slot

    def release(self, slot: int) -> None:
        self._write(slot, _BLANK)
        self._free.append(slot)

    def _write(self, slot: int, line: bytes) -> None:
        with contextlib.suppress(OSError):
            os.pwrite(self._fd, line, slot * len(_BLANK))

    def close(self) -> None:
        os.close(self._fd)


def last_written(folder: str) -> dict[int, State]:
    try:
        with open(f"{folder}/open", "rb") as file:
            records = log.read(file.read())
    except OSError:
        return {}
    return {each[0]: State(*each) for each in records if len(each) == len(State._fields)}
