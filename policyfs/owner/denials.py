"""Reads what a project already keeps from other agents, as patterns of a level file."""

import fnmatch
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from policyfs.linux.paths import is_within
from policyfs.policy.documents import Located, parse_json, read_text
from policyfs.policy.rules.ignore_file import KNOWN_NAMES

_SECRET_HEADING = r"(?i)secret|sensitive|confidential|credential|privat|password|\bkeys?\b|token"
_MAX_ALTERNATIVES = 64


class Denial(NamedTuple):
    pattern: str
    file: str  # from the top of the root
    negated: bool = False
    only_changes: bool = False
    said_secret: bool = False  # by the comment above it
    is_explicit: bool = False  # a permission, and not a hint for an index


def holds_denials(relative: str) -> bool:
    settings = fnmatch.fnmatch(f"/{relative}", "*/.claude/settings*.json")
    return settings or os.path.basename(relative) in KNOWN_NAMES


def is_safe_to_read(root: str, relative: str) -> bool:
    """Its lines go into a file that the agent reads, and a cloned link may lead to any secret."""
    real = os.path.realpath(os.path.join(root, relative))
    is_list = holds_denials(real) or os.path.basename(real) == ".gitignore"
    return is_list and is_within(real, root)


def read_denials(root: str, relative: str) -> list[Denial]:
    """Raises PolicyError for a file that cannot be read."""
    text = read_text(path := os.path.join(root, relative))
    if not relative.endswith(".json"):
        return list(_of_ignore_file(text, relative))
    with Located(path):
        return list(_of_claude_settings(parse_json(text), relative, root))


def spelt(relative: str) -> str:
    """A pattern for one path. Patterns have no escapes, so ? stands for what they cannot spell."""
    text = "".join(each if each.isprintable() else "?" for each in relative)
    text = re.sub(r"[$\[\]{}*\\:#]|^ | $|(?<![^/])~(?![^/])", "?", text)
    return text if "/" in text else f"./{text}"


def _of_ignore_file(text: str, file: str) -> Iterator[Denial]:
    said_secret = False
    for line in map(str.strip, text.split("\n")):
        if line.startswith("#"):
            said_secret = said_secret or bool(re.search(_SECRET_HEADING, line))
            continue
        glob = re.sub(r"\s+#.*", "", line.removeprefix("!"))
        for pattern in _patterns(glob, os.path.dirname(file)):
            yield Denial(pattern, file, line.startswith("!"), said_secret=said_secret)
        said_secret = said_secret and bool(line)


def _of_claude_settings(settings: object, file: str, root: str) -> Iterator[Denial]:
    permissions = settings.get("permissions") if isinstance(settings, dict) else None
    denied = permissions.get("deny") if isinstance(permissions, dict) else None
    project = os.path.dirname(os.path.dirname(file))
    for entry in denied if isinstance(denied, list) else ():
        if not (found := re.fullmatch(r"(Read|Edit|Write)\((.+?)(?::\*)?\)", str(entry).strip())):
            continue
        glob, folder = found[2].strip(), project
        if glob.startswith(("//", "~")):  # from the top of the disk, or from the home
            path = os.path.expanduser(glob.replace("//", "/", 1))
            if not path.startswith((f"{root}/", "/**/")):
                continue
            glob, folder = path.removeprefix(root), ""
        for pattern in _patterns(glob, folder):
            yield Denial(pattern, file, only_changes=found[1] != "Read", is_explicit=True)


def _patterns(glob: str, folder: str) -> Iterator[str]:
    """Where the syntax differs, the pattern matches more. Nothing, if it leaves the folder."""
    for each in _alternatives(glob):
        text = re.sub(r"\\.|\[[^/\]]+\]|[$\[\]{}\\:#\0-\x1f]", "?", each)
        anchored = "/" in text.rstrip("/")
        names = [name for name in text.split("/") if name not in ("", ".")]
        names = [name if name == "**" else re.sub(r"\*+", "*", name) for name in names]
        while names and names[-1] == "**":
            names.pop()
        if not names or {"..", "~"} & {*names}:
            continue
        if {*names[:-1]} == {"**"}:
            names, anchored = names[-1:], False
        if folder:
            yield "/".join([spelt(folder), *([] if anchored else ["**"]), *names])
        else:
            yield "./" * (anchored and len(names) == 1) + "/".join(names)


def _alternatives(glob: str) -> list[str]:
    """`*.{pem,key}` is two globs."""
    globs = [glob]
    for _ in range(_MAX_ALTERNATIVES):
        for each in globs:
            if found := re.search(r"\{([^{}]*,[^{}]*)\}", each):
                before, after = each[: found.start()], each[found.end() :]
                globs.remove(each)
                globs += [before + word.strip() + after for word in found[1].split(",")]
                break
    return globs
