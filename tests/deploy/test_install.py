"""Installed outside the checkout, policyfs mounts and serves MCP.

Dependencies come from the set-up's wheels, so only those that policyfs declares are there.
"""

import datetime
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import REPO, is_mounted, run, sh, write_tree

UV = Path(sys.executable).with_name("uv")
OFFLINE = ["--no-index", "--find-links", REPO / ".tools/wheels"]
SLOW_GUEST_SECONDS = 600
BUILD_TIME = datetime.datetime(2001, 2, 3, tzinfo=datetime.UTC)
IMPORT_EVERYTHING = """
import importlib, pkgutil, policyfs
for module in pkgutil.walk_packages(policyfs.__path__, "policyfs."):
    if not module.name.endswith("__main__"):
        importlib.import_module(module.name)
"""


def succeed(*command):
    done = run(*command, cwd="/", timeout=SLOW_GUEST_SECONDS)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture
def repository(tmp_path, monkeypatch):
    """The sources as they are now, committed."""
    monkeypatch.setenv("SOURCE_DATE_EPOCH", str(int(BUILD_TIME.timestamp())))
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("UV_PYTHON", sys.executable)
    monkeypatch.setenv("UV_OFFLINE", "1")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    folder = tmp_path / "repository"
    shutil.copytree(REPO, folder, ignore=shutil.ignore_patterns(".*", "__pycache__", "dist"))
    sh("git init -q; git add .; git -c user.name=t -c user.email=t@t commit -qm sources", folder)
    return folder


def wheel(repository):
    succeed(UV, "build", *OFFLINE, repository)  # an sdist first, then a wheel from that
    (built,) = repository.glob("dist/*.whl")
    return built


def git_url(repository):
    return f"git+{repository.as_uri()}"


def pip(source, folder, monkeypatch):
    succeed(sys.executable, "-m", "venv", folder)
    succeed(folder / "bin/pip", "install", "--no-compile", *OFFLINE, source)
    return folder / "bin/policyfs"


def uv_tool(source, folder, monkeypatch):
    monkeypatch.setenv("UV_TOOL_DIR", str(folder / "tools"))
    monkeypatch.setenv("UV_TOOL_BIN_DIR", str(folder / "bin"))
    succeed(UV, "tool", "install", *OFFLINE, source)
    return folder / "bin/policyfs"


def call_tools(command, calls):
    """Returns each call's text, from an MCP server on stdio."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd="/", text=True, **pipes) as server:

        def send(method, **fields):
            print(json.dumps({"jsonrpc": "2.0", "method": method, **fields}), file=server.stdin)
            server.stdin.flush()
            return json.loads(server.stdout.readline())["result"] if "id" in fields else None

        client = {"name": "test", "version": "1"}
        hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}
        send("initialize", id=0, params=hello)
        send("notifications/initialized")
        return [
            send("tools/call", id=name, params={"name": name, "arguments": arguments})["content"][
                0
            ]["text"]
            for name, arguments in calls.items()
        ]


@pytest.mark.timeout(SLOW_GUEST_SECONDS)
@pytest.mark.parametrize("install", [pip, uv_tool])
@pytest.mark.parametrize("source", [wheel, git_url])
def test_an_installed_copy_mounts_and_serves_mcp(
    source, install, repository, root, tmp_path, monkeypatch
):
    commit = sh("git rev-parse --short HEAD", repository).strip()
    policyfs = install(source(repository), tmp_path / "installed", monkeypatch)
    shutil.rmtree(repository)
    succeed(policyfs.resolve().with_name("python"), "-c", IMPORT_EVERYTHING)

    write_tree(root, {"a.txt": "hello", ".env": "secret"})
    view = tmp_path / "view"
    succeed(policyfs, "mount", root, view)
    try:
        assert sh("ls -A; cat a.txt", view) == "a.txt\nhello"
    finally:
        succeed(policyfs, "unmount", view)
    assert not is_mounted(view)

    calls = {
        "read_text_file": {"path": "a.txt"},
        "list_directory": {"path": str(root)},
        "list_allowed_directories": {},
    }
    text, listing, about = call_tools([policyfs, "mcp", root], calls)
    assert (text, listing) == ("hello", "[FILE] a.txt")
    assert commit in about
    assert BUILD_TIME.date().isoformat() in about
