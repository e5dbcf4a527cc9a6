import contextlib
import functools
import json
import pathlib
import subprocess

import policyfs
from policyfs.mcp.errors import shown
from policyfs.mcp.registry import READS, STRING, Json, Path, Result, object_of, text_block, tool
from policyfs.mcp.tools.reading import inspect
from policyfs.mcp.workspace import Workspace

_BOOLEAN: Json = {"type": "boolean"}
_STRINGS: Json = {"type": "array", "items": STRING}


@tool(
    "List Allowed Directories",
    READS,
    object_of(
        content=STRING,
        paths=_STRINGS,
        version=STRING,
        commit=STRING,
        build_date=STRING,
        profile={"type": "string", "enum": ["full", "readonly"]},
        roots_mode={"type": "string", "enum": ["replace", "union", "ignore"]},
        readonly=_BOOLEAN,
        tool_count={"type": "integer"},
    ),
)
def list_allowed_directories(space: Workspace) -> Result:
    """Return the directories that the other tools can reach, and this server's version. Relative
    paths start at the first directory."""
    paths, server = [shown(root) for root in space.roots], space.call.server
    build = {"version": policyfs.__version__, **_build()}
    facts = [f"{name}: {value}" for name, value in build.items()]
    text = "\n".join(["Allowed directories:", *paths, "", *facts])
    profile = "readonly" if server.readonly else "full"
    structured = {"content": text, "paths": paths, **build, "profile": profile, **server._asdict()}
    return Result([text_block(text)], structured)


@functools.cache
def _build() -> dict[str, str]:
    """A wheel carries these facts. A checkout gives those of its last commit."""
    package = pathlib.Path(policyfs.__file__).parent
    with contextlib.suppress(FileNotFoundError):
        return dict(json.loads((package / "build.json").read_text()))
    commit = date = "unknown"
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        git = ["git", f"--git-dir={package.parent / '.git'}", "log", "-1", "--format=%H %cs"]
        commit, date = subprocess.check_output(git, stderr=subprocess.DEVNULL, text=True).split()[
            -2:
        ]
    return {"commit": commit, "build_date": date}


_POLICY = object_of(enabled=_BOOLEAN, levels=_STRINGS, precedence=STRING, agent_can_modify=_BOOLEAN)
_POLICY["properties"] |= {"level": STRING, "reason": STRING}


@tool("Security Policy", READS, _POLICY)
def security_policy(space: Workspace, path: Path = "") -> Result:
    """Say whether a security policy applies, and which levels a path can have: normal, read_only
    (no changes), redacted (read with its secret values masked; no changes), protected (listed, but
    no access) and hidden. With a path, give its level too, and the reason if its content decides.
    Only the owner can see or change the rules, so do not retry or work round a denial."""
    facts = {
        "enabled": space.mount.info["enabled"],
        "levels": ["normal", "read_only", "redacted", "protected", "hidden"],
        "precedence": "most_restrictive",
        "agent_can_modify": False,
    }
    if path:
        with space.attempt("stat", path) as (path,):
            _, facts["level"], real_path = inspect(space, path)
            if reason := space.mount.reason(space.mount.relative(real_path) or "."):
                facts["reason"] = reason
    return Result([text_block(json.dumps(facts, indent=2))], facts)
