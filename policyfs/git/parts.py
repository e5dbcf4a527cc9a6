"""What each name in a git folder is in the view (gitrepository-layout(5)).

This is a list of what is known to be safe. Any other name is private: what the host keeps under it
is absent, and what is written to it ends with the mount.
"""

import re
from enum import Enum
from functools import lru_cache


class Part(Enum):
    SHARED = "the real file"
    LOG = "the real file, read without credentials"
    FOLDER = "a real folder whose names are of several kinds"
    INDEX = "a copy with the view's marks, which come off on the way back"
    INDEX_LOCK = "the real file, on its way to being the index"
    REFTABLE = "the real file, or a copy without credentials"
    OBJECTS = "see objects.py"
    LFS = "see lfs.py"
    PRIVATE = "in the private folder"


_OF_A_WORK_TREE = {
    Part.LOG: r"logs(/.*)?|FETCH_HEAD(\.lock)?",
    Part.SHARED: r"(refs|sequencer)(/.*)?|rebase-merge/(?!patch$)[^/]+"
    r"|reftable/tables\.list(\.lock)?"
    r"|(([A-Z_]+_)?HEAD|MERGE_(MSG|MODE|AUTOSTASH)|SQUASH_MSG|AUTO_MERGE|BISECT_[A-Z_]+)(\.lock)?",
    Part.FOLDER: r"rebase-merge|reftable|modules(/.*)?",
    Part.INDEX: r"index",
    Part.INDEX_LOCK: r"index(\.lock){1,2}",
    Part.REFTABLE: r"reftable/[^/]+",
}
_OF_THE_REPOSITORY = {
    Part.SHARED: r"packed-refs(\.lock|\.new)?|shallow(\.lock)?"
    r"|worktrees/[^/]+/(commondir|gitdir|locked)",
    Part.OBJECTS: r"objects(/info(/commit-graph)?|/(pack|[0-9a-f]{2})(/[^/]+)?)?",
    Part.LFS: r"lfs/objects/[0-9a-f]{2}/[0-9a-f]{2}/[0-9a-f]{64}",
    Part.FOLDER: r"|worktrees(/[^/]+)?",
}
_WORK_TREE = r"(?:worktrees/[^/]+/)?"
_PATTERNS = [*_OF_THE_REPOSITORY.items()]
_PATTERNS += [(part, f"{_WORK_TREE}(?:{text})") for part, text in _OF_A_WORK_TREE.items()]
_match = re.compile(
    "(?s)" + "|".join(f"(?P<p{at}>{text})" for at, (_, text) in enumerate(_PATTERNS))
).fullmatch
_split = re.compile(f"(?s)({_WORK_TREE})(.*)").fullmatch


@lru_cache(1000)
def part_of(name: str) -> Part:
    """`name` is a path below the repository's git folder."""
    found = _match(name)
    return _PATTERNS[int(found.lastgroup[1:])][0] if found and found.lastgroup else Part.PRIVATE


def split_work_tree(name: str) -> tuple[str, str]:
    """The linked work tree's folder with its slash, or nothing; and the rest."""
    found = _split(name)
    assert found
    return found[1], found[2]
