"""Starting the real `policyfs` command, and making and reading trees."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

REPO = Path(__file__).resolve().parent.parent
POLICYFS = str(Path(sys.executable).with_name("policyfs"))
TIMEOUT = 60


def run(*command, **options):
    options = {"capture_output": True, "text": True, "timeout": TIMEOUT, **options}
    return subprocess.run([os.fspath(word) for word in command], check=False, **options)


def policyfs(*arguments, **options):
    return run(POLICYFS, *arguments, **options)


def sh(script, cwd, **options):
    """Runs a shell script that must succeed, and returns its output."""
    done = run("bash", "-euo", "pipefail", "-c", script, cwd=cwd, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def write_tree(folder, files):
    """`files` maps paths to text or bytes. A path that ends in / is a folder."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        path = folder / name
        (path if name.endswith("/") else path.parent).mkdir(parents=True, exist_ok=True)
        if not name.endswith("/"):
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def write_levels(path, rules):
    """`rules` maps patterns to levels, or is the file's own list."""
    if isinstance(rules, dict):
        rules = [{"pattern": pattern, "level": level} for pattern, level in rules.items()]
    path.write_text(json.dumps({"version": 2, "rules": rules}))
    return path


def write_rego(path, body):
    path.write_text(f"package mcp.filesystem\n\ndefault allow := false\n\n{body}\n")
    return path


def snapshot(folder):
    """All that a change could alter below a folder, except access times."""
    state = {}
    for above, folders, files in os.walk(folder):
        for path in (Path(above, name) for name in folders + files):
            found = path.lstat()
            if path.is_symlink():
                content = os.readlink(path)
            else:
                content = path.read_bytes() if path.is_file() else None
            xattrs = os.listxattr(path, follow_symlinks=False)
            facts = (found.st_mode, found.st_uid, found.st_nlink, found.st_mtime_ns)
            state[str(path.relative_to(folder))] = (content, xattrs, *facts)
    return state


def eventually(condition, within=10):
    deadline = time.monotonic() + within
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.005)
    return result


def is_mounted(path):
    return f" {path} " in Path("/proc/self/mountinfo").read_text(errors="surrogateescape")


def daemon_pid(mountpoint):
    return json.loads(os.getxattr(mountpoint, "system.policyfs.info"))["pid"]
