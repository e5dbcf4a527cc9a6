"""One change as a patch in git's format."""

import base64
import hashlib
import os
import zlib
from collections.abc import Iterator
from stat import S_IFLNK, S_ISLNK, S_IXUSR
from typing import NamedTuple

from policyfs.journal import content
from policyfs.journal.changes import Change
from policyfs.journal.content import Contents, Recipe, Unavailable
from policyfs.journal.history import Item
from policyfs.journal.hunks import hunks
from policyfs.journal.log import State

MAX_BYTES = 16 << 20
_ESCAPES = {ord(a): b"\\" + b.encode() for a, b in zip('"\\\t\n\r', '"\\tnr', strict=True)}
_LENGTHS = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"


class FileDiff(NamedTuple):
    patch: bytes = b""
    note: str | None = None  # why the patch is not all of the change
    added: int = 0
    removed: int = 0
    is_binary: bool = False


class _Side(NamedTuple):
    name: bytes
    mode: int
    data: bytes


def diff_of(
    change: Change, origin_name: str | None, contents: Contents, binary: bool = False
) -> FileDiff:
    """Without `binary`, a binary file's patch only says that it differs."""
    parts: list[FileDiff] = []
    try:
        for span in change.spans:
            before, after, old_name = span.before, span.after, change.name
            if origin_name and span is change.spans[0]:
                before, old_name = after, origin_name
            if before is not after or (after and (after.edited or after.open)):
                old = _before(before, old_name, change.path, contents)
                parts += _patches(old, _after(after, change, contents), binary)
            elif after and _fits_git(after.last):  # only its name or mode: no need to read it
                old = _Side(os.fsencode(old_name), _mode(after.first), b"")
                new = _Side(os.fsencode(change.name), _mode(after.last), b"")
                parts += _patches(old, new, binary)
    except (Unavailable, OSError) as error:
        return FileDiff(note=getattr(error, "strerror", None) or str(error))
    is_binary = any(part.is_binary for part in parts)
    return FileDiff(
        b"".join(part.patch for part in parts),
        "binary" if is_binary and not binary else None,
        sum(part.added for part in parts),
        sum(part.removed for part in parts),
        is_binary,
    )


def _fits_git(state: State) -> bool:
    return state.is_file or S_ISLNK(state.mode)


def _mode(state: State) -> int:
    return S_IFLNK if S_ISLNK(state.mode) else 0o100755 if state.mode & S_IXUSR else 0o100644


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise Unavailable(f"it is larger than {MAX_BYTES >> 20} MiB")


def _before(item: Item | None, name: str, path: str, contents: Contents) -> _Side | None:
    if item is None or not _fits_git(item.first):
        return None
    _check_size(item.first.size)
    first = item.first
    data = content.read(contents.earlier(item, path)) if first.is_file else _text(first)
    return _Side(os.fsencode(name), _mode(first), data)


def _after(item: Item | None, change: Change, contents: Contents) -> _Side | None:
    if item is None or not _fits_git(item.last):
        return None
    data = _text(item.last)
    if item.last.is_file:
        _check_size(item.last.size)
        image = contents.as_left(item, change.path)
        _check_size(image.end)
        data = content.read(Recipe(image.end, [], image))
    return _Side(os.fsencode(change.name), _mode(item.last), data)


def _text(link: State) -> bytes:
    return os.fsencode(str(link.detail))


def _patches(old: _Side | None, new: _Side | None, binary: bool) -> Iterator[FileDiff]:
    if old and new and S_ISLNK(old.mode) != S_ISLNK(new.mode):
        yield _patch(old, None, binary)
        yield _patch(None, new, binary)
    elif old != new:
        yield _patch(old, new, binary)


def _patch(old: _Side | None, new: _Side | None, binary: bool) -> FileDiff:
    old_name, new_name = (side.name for side in (old or new, new or old) if side)
    a, b = _quoted(b"a/" + old_name), _quoted(b"b/" + new_name)
    lines = [b"diff --git %b %b" % (a, b)]
    if old and new:
        if old.mode != new.mode:
            lines += [b"old mode %o" % old.mode, b"new mode %o" % new.mode]
        if old_name != new_name:
            lines += [b"rename from " + _quoted(old_name), b"rename to " + _quoted(new_name)]
    elif side := old or new:
        lines.append(b"%b file mode %o" % (b"deleted" if old else b"new", side.mode))
    old_data, new_data = (side.data if side else b"" for side in (old, new))
    if old_data == new_data:
        return FileDiff(b"\n".join([*lines, b""]))
    mode = b" %o" % old.mode if old and new and old.mode == new.mode else b""
    lines.append(b"index %b..%b%b" % (_blob_id(old), _blob_id(new), mode))
    a, b = a if old else b"/dev/null", b if new else b"/dev/null"
    if b"\0" in old_data[:8000] or b"\0" in new_data[:8000]:
        if binary:
            lines += [b"GIT binary patch", *_literal(new_data), *_literal(old_data)]
        else:
            lines.append(b"Binary files %b and %b differ" % (a, b))
        return FileDiff(b"\n".join([*lines, b""]), is_binary=True)
    # The tab says where a name with a space ends.
    lines += [mark + name + b"\t" * (b" " in name) for mark, name in ((b"--- ", a), (b"+++ ", b))]
    body = list(hunks(old_data, new_data))
    added, removed = (sum(each.startswith(mark) for each in body) for mark in (b"+", b"-"))
    return FileDiff(b"\n".join([*lines, b"".join(body)]), None, added, removed)


def _blob_id(side: _Side | None) -> bytes:
    if side is None:
        return b"0" * 40
    return hashlib.sha1(b"blob %d\0%b" % (len(side.data), side.data)).hexdigest().encode()


def _literal(data: bytes) -> Iterator[bytes]:
    yield b"literal %d" % len(data)
    packed = zlib.compress(data)
    for start in range(0, len(packed), len(_LENGTHS)):
        part = packed[start : start + len(_LENGTHS)]
        yield _LENGTHS[len(part) - 1 : len(part)] + base64.b85encode(part, pad=True)
    yield b""


def _quoted(name: bytes) -> bytes:
    if os.fsdecode(name).isprintable() and _ESCAPES.keys().isdisjoint(name):
        return name
    escaped = (_ESCAPES.get(c) or (b"%c" % c if 32 <= c < 127 else b"\\%03o" % c) for c in name)
    return b'"%b"' % b"".join(escaped)
