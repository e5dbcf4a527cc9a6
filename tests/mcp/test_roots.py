"""Client Roots."""

import os

import pytest

from policyfs.mcp.roots import path_of
from tests.mcp.clients import GENERATIONS
from tests.support import write_levels, write_tree


@pytest.fixture
def other(tmp_path):
    return write_tree(tmp_path / "other one", {"file": "other", ".env": "KEY=1"})


@pytest.mark.parametrize("mode", GENERATIONS)
def test_roots_replace_the_command_lines_and_can_change(serve, root, other, mode):
    write_tree(root, {"file": "first", ".ssh/id": "x"})
    session = serve(root, mode=mode, roots=[other])
    assert (session.client.protocol_version >= "2026") == (mode == "auto")
    assert session.allowed() == [other]
    assert session.ok("read_text_file", path="file") == "other"
    assert "outside allowed" in session.error("read_text_file", path=root / "file")
    assert "ENOENT" in session.error("read_text_file", path=".env")

    session.offer(root / ".ssh", root)
    assert session.allowed() == [root]
    assert "outside allowed" in session.error("read_text_file", path=other / "file")


def test_empty_or_unusable_roots_change_nothing(serve, root, other):
    session = serve(root, mode="legacy", roots=[])
    assert session.allowed() == [root]
    session.offer(other)
    assert session.allowed() == [other]
    for roots in ([], ["file:///"], [root / "absent"], [f"file://elsewhere.invalid{root}"]):
        session.offer(*roots)
        assert session.allowed() == [other]


@pytest.mark.parametrize("roots_mode", ["union", "ignore"])
def test_the_other_modes_keep_the_command_lines_roots(serve, root, other, roots_mode):
    session = serve(root, "--roots-mode", roots_mode, roots=[other])
    assert session.allowed() == ([root, other] if roots_mode == "union" else [root])
    assert session.call("read_text_file", path=other / "file").is_error == (roots_mode == "ignore")
    facts = session.call("list_allowed_directories").structured_content
    assert (facts["roots_mode"], facts["profile"], facts["tool_count"]) == (roots_mode, "full", 21)


def test_no_client_root_lifts_a_rule(serve, root, tmp_path):
    write_tree(root, dict.fromkeys(["config/db.yml", "config/config/db.yml", ".env"], "secret"))
    os.link(root / ".env", root / "config/alias")
    levels = write_levels(tmp_path / "levels.json", {"config/*.yml": "protected"})
    session = serve(root, "-c", levels, roots=[root / "config"])
    assert session.allowed() == [root / "config"]
    for name in ("db.yml", "config/db.yml"):
        assert "security level" in session.error("read_text_file", path=name)
    assert "ENOENT" in session.error("read_text_file", path="alias")

    session.offer(tmp_path)
    assert session.allowed() == [tmp_path]
    assert "security level" in session.error("read_text_file", path=root / "config/db.yml")
    assert "ENOENT" in session.error("read_text_file", path=levels)


def test_on_the_whole_disk_roots_narrow(serve, root, other):
    session = serve("--insecure-open", roots=[])
    assert session.ok("read_text_file", path=other / "file") == "other"
    session.offer(root)
    assert "outside allowed" in session.error("read_text_file", path=other / "file")


def test_on_an_existing_mount_roots_can_only_narrow(serve, mount, root, other):
    write_tree(root, {"sub/file": "inner", "file": "outer", "vault/": "", "trashed": ""})
    (root / "sub/up").symlink_to("..")
    view = mount(root, levels={"vault": "protected"})
    session = serve("--mount", view, roots=[other, root / "vault"])
    assert session.allowed() == [root]
    assert session.ok("read_text_file", path=view / "file") == "outer"
    session.ok("delete_file", path="trashed")

    session.offer(view / "sub")
    assert session.allowed() == [root / "sub"]
    assert session.ok("read_text_file", path="file") == "inner"
    for path in ("../file", "up/file", view / "file"):
        assert "outside allowed" in session.error("read_text_file", path=path)
    assert "outside allowed" in session.error("move_file", source="file", destination="up/new")
    assert "cannot be moved or deleted" in session.error("delete_file", path=".", recursive=True)
    session.error("restore_file", path="up/trashed")
    assert not (root / "trashed").exists()


@pytest.mark.parametrize(
    ("uri", "path"),
    [
        ("file:///c%3A/temp", "/mnt/c/temp"),
        ("file:///D:/a%20b", "/mnt/d/a b"),
        ("file://localhost/srv/a", "/srv/a"),
        ("file://server/share", None),
        ("file:///srv/a%00", None),
        ("https://localhost/srv", None),
    ],
)
def test_uris_under_wsl(monkeypatch, uri, path):
    monkeypatch.setenv("WSL_DISTRO_NAME", "Debian")
    assert path_of(uri) == path
