import os
import subprocess
import sys

import pytest

from policyfs.cli.run_credentials import Credentials
from tests.sandbox.helpers import SECRET
from tests.support import policyfs, write_tree


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """The caller's home, so that no test depends on the real one."""
    identity = "[user]\nname = Test Name\nemail = test@example.com\n"
    folder = write_tree(tmp_path / "home", {".gitconfig": identity, "diary": SECRET})
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.setenv("PATH", f"{os.path.dirname(sys.executable)}:/usr/local/bin:/usr/bin:/bin")
    unwanted = ("XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "RUSTUP_HOME", "UV_PYTHON_INSTALL_DIR")
    for name in (*unwanted, *Credentials([]).among(os.environ)):
        monkeypatch.delenv(name, raising=False)
    return folder


@pytest.fixture
def project(root):
    return write_tree(root, {".env": SECRET, "notes": "open\n"})


@pytest.fixture
def sandboxed(project):
    """sandboxed(SCRIPT, OPTION...) runs bash in the sandbox, from the project's folder."""

    def start(script, *arguments, **options):
        options.setdefault("cwd", project)
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        return policyfs("run", *arguments, "--", "bash", "-c", script, **options)

    return start
