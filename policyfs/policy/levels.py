"""The security levels, and the rules that assign them."""

from enum import IntEnum


class Level(IntEnum):
    """Ordered, so that the most restrictive level is the greatest."""

    NORMAL = 0
    READ_ONLY = 1
    REDACTED = 2  # read with its secret values masked; the real content is as closed as PROTECTED
    PROTECTED = 3
    HIDDEN = 4

    @property
    def label(self) -> str:
        return self.name.lower()


NORMAL, READ_ONLY, REDACTED, PROTECTED, HIDDEN = Level


class Rule:
    """Why a path has its level. For the owner only: no mount ever answers with one."""

    __slots__ = ("level", "source", "text")

    def __init__(self, level: Level, source: str, text: str) -> None:
        self.level = level
        self.source = source
        self.text = text

    def __str__(self) -> str:
        return f"{self.source}: {self.text}"


NO_RULE = Rule(NORMAL, "default", "no rule matches")


class PolicyError(Exception):
    """The options or the policy cannot be used. The message is one line that names the cause."""
