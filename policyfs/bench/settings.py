"""What can be measured, and what was asked for. The command line imports this, so it is light."""

import os
from collections.abc import Sequence
from typing import NamedTuple

_ON_A_MOUNT = (
    *("rg-first", "rg-again", "find", "git-status", "untar-rm"),
    *("python", "build", "read", "write", "write-4k"),
)
SUITES = {
    "mount": _ON_A_MOUNT,
    "policy": _ON_A_MOUNT,
    "tools": (
        *("git-status", "git-checkout", "git-add", "git-clone", "npm", "tsc", "pnpm"),
        *("pip", "uv", "pytest", "build", "rg", "remove", "pnpm-walk"),
    ),
    "scale": ("mount-time", "walk", "memory", "idle", "run", "check"),
    "mcp": ("start", "small-read", "small-write", "search", "tree", "grep", "http"),
}
PEERS = ("disk", "bindfs", "fuse-overlayfs", "no-rego", "run", "reference")
_CACHES = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")


class Settings(NamedTuple):
    suites: Sequence[str] = ("mount",)
    workloads: Sequence[str] = ()  # empty means all
    peers: Sequence[str] = PEERS
    runs: int = 5
    files: int = 10_000
    megabytes: int = 256
    million: bool = False
    reference: str = "mcp-server-filesystem"
    folder: str | None = None
    cache: str = f"{_CACHES}/policyfs/bench"

    def chosen(self, suite: str) -> list[str]:
        return [name for name in SUITES[suite] if name in (self.workloads or SUITES[suite])]
