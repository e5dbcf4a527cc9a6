"""The gate's word that one kind of thing may be done to one place.

The store opens and changes real files only for a permit, and takes the path from it. So a handler
that skipped the gate, or asked it the wrong question, fails the type checker.
"""

import os

from policyfs.policy.classifier import Place
from policyfs.policy.seal import SEAL, Seal


class Permit:
    __slots__ = ("place",)

    def __init__(self, _: Seal, place: Place) -> None:
        self.place = place


class _WithFlags(Permit):
    __slots__ = ("flags",)

    def __init__(self, _: Seal, place: Place, flags: int) -> None:
        self.place = place
        self.flags = flags


class _WithTarget(Permit):
    __slots__ = ("target",)

    def __init__(self, _: Seal, place: Place, target: Place) -> None:
        self.place = place
        self.target = target


class InspectPermit(Permit):
    """To read extended attributes."""

    __slots__ = ()


class ListPermit(Permit):
    __slots__ = ()


class OpenPermit(_WithFlags):
    """To open a file by its name, but not yet to read or change a byte of it."""

    __slots__ = ()


class UsePermit(_WithFlags):
    """To use the very file that the gate was shown, as the flags say."""

    __slots__ = ()


class CreatePermit(_WithFlags):
    """To make a file, a FIFO or a socket."""

    __slots__ = ()


class FolderPermit(Permit):
    """To make a folder."""

    __slots__ = ()


class SymlinkPermit(Permit):
    __slots__ = ("text",)

    def __init__(self, _: Seal, place: Place, text: str) -> None:
        self.place = place
        self.text = text


class ChangePermit(Permit):
    """To change an existing file's attributes, size or any part of its content."""

    __slots__ = ()


class RemovePermit(Permit):
    __slots__ = ()


class RestorePermit(Permit):
    """To bring a trashed entry back, with all that is in it."""

    __slots__ = ()


class LinkPermit(_WithTarget):
    __slots__ = ("found",)

    found: os.stat_result | None  # the file that the gate saw


Crossing = tuple[Place, Place, os.stat_result]  # a file, where it is and where it will be


class MovePermit(_WithTarget):
    __slots__ = ("crossings", "replaces")

    crossings: list[Crossing]  # the files that have a secret name before or afterwards
    replaces: os.stat_result | None

    def reversed(self) -> "MovePermit":
        """To take the move back."""
        permit = MovePermit(SEAL, self.target, self.place)
        permit.crossings, permit.replaces = [], None
        return permit
