"""What the gate answers."""

import errno
from enum import Enum
from typing import NamedTuple


class Verdict(Enum):
    ALLOW = "allow"
    DENY = "deny"
    MISSING = "missing"  # refused by acting as if the path did not exist
    REDACT = "redact"


class Decision(NamedTuple):
    verdict: Verdict
    operation: str
    path: str
    destination: str | None = None
    cause: str = ""  # a word that the caller may learn: a level, "chain", "readonly", "name", ...
    reason: str = ""  # for the owner only: names the rule or the evaluator

    @property
    def errno(self) -> int:
        if self.verdict is Verdict.MISSING:
            return errno.ENOENT
        return errno.EROFS if self.cause == "readonly" else errno.EACCES


class Denied(Exception):
    def __init__(self, decision: Decision) -> None:
        self.decision = decision


class StatDetail(Enum):
    """How much of a file's attributes may be shown."""

    FULL = "full"
    NO_TIMES = "no times"  # the chain denies stat, but the file is needed for something else
    TYPE_ONLY = "type only"


_READS = ("stat", "readdir", "readlink", "readFile")
CHANGES = ("writeFile", "appendFile", "mkdir", "rm", "rename", "copyFile", "symlink")
OPERATIONS = _READS + CHANGES
CONNECT = "connect"  # only in the audit log: the sandbox's proxy refused HOST:PORT
