"""Each tool asks the mount for its exact operation, then does the I/O on the mount."""

from policyfs.mcp.registry import TOOLS
from policyfs.mcp.tools import about, copying, listing, moving, reading, searching, undoing, writing

__all__ = [
    "TOOLS",
    "about",
    "copying",
    "listing",
    "moving",
    "reading",
    "searching",
    "undoing",
    "writing",
]
