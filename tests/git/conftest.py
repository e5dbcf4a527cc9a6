import os

import pytest

from tests.git.support import commit
from tests.support import REPO, sh, write_tree

OWNERS_CONFIG = """
[user]
name = Owner
email = owner@example.com
[init]
defaultBranch = main
[protocol "file"]
allow = always
"""


@pytest.fixture(autouse=True)
def owners_config(tmp_path, monkeypatch):
    home = write_tree(tmp_path / "home", {".gitconfig": OWNERS_CONFIG})
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    for name in ("XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "GIT_DIR", "GIT_INDEX_FILE"):
        monkeypatch.delenv(name, raising=False)
    return home / ".gitconfig"


@pytest.fixture
def repo(root):
    sh(f"git init -q; {commit('src/app.py')}", root)
    return root


@pytest.fixture
def newer_git(monkeypatch):
    """One that has reftables, which came with 2.45."""
    monkeypatch.setenv("PATH", f"{REPO}/.tools/git/bin:{os.environ['PATH']}")
    if tuple(map(int, sh("git version", "/").split()[2].split(".")[:2])) < (2, 45):
        pytest.skip("the set-up found no micromamba, and so no newer git")
