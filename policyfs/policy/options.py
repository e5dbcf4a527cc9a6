"""What the owner asked for, before any of it is read or checked. It survives a trip as JSON."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Literal, NamedTuple


class Options(NamedTuple):
    roots: Sequence[str] = ()
    anchors: Sequence[str] = ()  # the owner's roots, when `roots` are a client's
    level_file: str | None = None
    ignore_files: Sequence[str] = ()
    policies_json: str | None = None
    rego: Sequence[str] = ()
    headers: Mapping[str, str] = MappingProxyType({})
    readonly: bool = False
    allow_secrets: bool = False
    redact: bool = False  # what the built-in rules would hide is shown masked
    not_secret: Sequence[str] = ()
    git: Literal["hidden", "safe", "visible"] | None = None
    insecure_open: bool = False
    # Links that leave the roots: refused, followed, or left to a sandbox to resolve.
    symlinks: Literal["inside", "outside", "as_written"] = "inside"
    allow_other: bool = False
    set_id: bool = True  # whether a program may be left with set-id bits or capabilities
    audit: Literal["denied", "changes", "all", "off"] = "denied"
    audit_log: str | None = None
    undo: Sequence[str] | None = None  # keep a journal, as the run of this command
