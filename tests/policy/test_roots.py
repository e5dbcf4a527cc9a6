"""Several roots, nested roots, and the options that widen a mount."""

import json
import os
import tempfile
from pathlib import Path

import pytest

from policyfs.client import Launch
from tests.policy.calls import append, content, level, names, outcome
from tests.support import run, snapshot, write_levels, write_tree


def test_several_roots_appear_by_name_in_a_read_only_folder(mount, tmp_path):
    roots = [write_tree(tmp_path / name, {"a": name}) for name in ("x/app", "y/app", "lib")]
    view = mount(roots[0], "--allowed-paths", f"{roots[1]},{roots[2]}")
    assert {name: content(view / name / "a") for name in names(view)} == {
        "app": "x/app",
        "app-2": "y/app",
        "lib": "lib",
    }
    attempts = {
        "create": outcome(append, view / "new"),
        "mkdir": outcome(os.mkdir, view / "new"),
        "symlink": outcome(os.symlink, "lib", view / "new"),
        "chmod": outcome(os.chmod, view, 0o777),
        "move a file up": outcome(os.rename, view / "lib/a", view / "a"),
        "move a root": outcome(os.rename, view / "lib", view / "app/lib"),
        "remove a root": outcome(os.rmdir, view / "lib"),
    }
    assert attempts == dict.fromkeys(attempts, "EACCES")


def test_patterns_start_at_each_root_and_links_cross_between_roots(mount, tmp_path):
    files = {"config/a.yml": "x", "sub/config/a.yml": "x"}
    app, lib = write_tree(tmp_path / "x/app", files), write_tree(tmp_path / "lib", files)
    (app / "open").symlink_to("../../lib/sub/config/a.yml")
    (app / "closed").symlink_to(lib / "config/a.yml")
    view = mount(app, lib, levels={"config/*.yml": "protected"})
    for name in ("app", "lib"):
        assert [content(view / name / each) for each in files] == ["EACCES", "x"]
    assert [content(view / "app" / each) for each in ("open", "closed")] == ["x", "EACCES"]
    assert outcome(os.rename, view / "app/config", view / "lib/moved") == "EACCES"


def test_a_nested_root_obeys_the_patterns_of_both_by_either_path(mount, root):
    write_tree(root, {"a/sub/one": "x", "a/sub/config/two": "x", "a/sub/three": "x"})
    view = mount(root, root / "a/sub", levels={"a/sub/one": "hidden", "config/*": "hidden"})
    for way in ("sub", "root/a/sub"):
        assert (names(view / way), names(view / way / "config")) == (["config", "three"], [])


def test_a_nested_root_cannot_be_moved_or_removed(mount, root):
    view = mount(write_tree(root, {"a/sub/": ""}), root / "a/sub")
    assert outcome(os.rename, view / "root/a", view / "root/b") == "EACCES"
    assert outcome(os.rmdir, view / "root/a/sub") == "EACCES"


def test_a_further_root_lifts_no_rule_through_an_exception(root, tmp_path):
    write_tree(root, {"prod/config/dev.yml": "x", "prod/certs/a.pem": "x", "prod/b/c": "x"})
    rules = [
        {"pattern": "*.yml", "level": "hidden", "except": ["config/dev.yml"]},
        {"pattern": "prod/b/*", "level": "hidden"},
    ]
    options = {
        "roots": [str(root / "prod")],
        "anchors": [str(root)],
        "not_secret": ["certs/*.pem"],
        "level_file": str(write_levels(tmp_path / "levels.json", rules)),
    }
    with Launch(options, "test").wait() as client:
        assert [names(f"{client.top}/{name}") for name in ("b", "config", "certs")] == [[], [], []]


def test_a_pattern_without_a_separator_matches_above_the_root(mount, root):
    view = mount(write_tree(root / "vendor/lib", {"a": "x"}), levels={"vendor": "read_only"})
    assert level(view) == level(view / "a") == "read_only"


def test_a_root_given_through_a_link_is_judged_by_its_real_path(mount, root, tmp_path):
    (tmp_path / "link").symlink_to(write_tree(root, {"config/a": "x", "b": "x"}))
    rego = f"allow if startswith(input.path, {json.dumps(str(root))})"
    view = mount(tmp_path / "link", levels={"config/a": "hidden"}, rego=rego)
    assert (content(view / "config/a"), content(view / "b")) == ("ENOENT", "x")


def test_a_mountpoint_inside_a_root_is_left_out(mount, root):
    view = mount(write_tree(root, {"a": "x", "sub/": ""}), at=root / "sub/view")
    assert (names(view), names(view / "sub")) == (["a", "sub"], [])
    assert outcome(os.rename, view / "sub", view / "moved") == "EACCES"


def test_insecure_open_shows_the_disk_under_the_rules(mount, root):
    write_tree(root, {"a": "x", ".env": "x", "closed": "x"})
    view = mount("--insecure-open", "--readonly", levels={"closed": "protected"})
    inside = view / root.relative_to("/")
    assert [content(inside / name) for name in ("a", ".env", "closed")] == ["x", "ENOENT", "EACCES"]
    assert {outcome(os.lstat, view / name) for name in ("proc", "sys", "dev")} == {"ENOENT"}
    assert names(inside.parent) == ["root"]


@pytest.fixture
def public():
    """pytest's own folders are closed to other users."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)


@pytest.mark.root
def test_allow_other_admits_users_as_modes_and_levels_permit(public, mount):
    def as_other(script):
        return run("sh", "-c", script, user=12345, group=12345, extra_groups=[]).returncode == 0

    modes = {"open": 0o644, "private": 0o600, "fixed": 0o666, "closed": 0o666, ".env": 0o666}
    root = write_tree(public / "root", dict.fromkeys(modes, "x") | {"drop/": ""})
    for name, mode in (modes | {"drop": 0o1777, ".": 0o755}).items():
        (root / name).chmod(mode)
    rules = {"fixed": "read_only", "closed": "protected"}
    view = mount(root, "--allow-other", levels=rules, at=public / "view")
    assert not as_other(f"cat {mount(root, at=public / 'own')}/open")
    before = snapshot(root)
    assert [name for name in modes if as_other(f"cat {view}/{name}")] == ["open", "fixed"]
    assert not [name for name in (*modes, "new") if as_other(f"echo >> {view}/{name}")]
    assert not as_other(f"rm -f {view}/open") and not as_other(f"chmod 777 {view}/open")
    assert outcome(append, view / "fixed") == content(view / "closed") == "EACCES"
    assert snapshot(root) == before
    assert as_other(f"cd {view}/drop && touch a && mkdir b && ln -s a c && mkfifo d")
    assert {(each.lstat().st_uid, each.lstat().st_gid) for each in (root / "drop").iterdir()} == {
        (12345, 12345)
    }


@pytest.mark.parametrize("way", ["public/app", "public", "node_modules/app", ".cache/uv/app"])
def test_an_exception_that_matches_above_the_root_lifts_nothing_in_it(mount, tmp_path, way):
    files = ["a.sql", "tls.key", "public/b.sql", "node_modules/tls.key"]
    root = write_tree(tmp_path / way, dict.fromkeys(files, "secret"))
    rules = [{"pattern": "*.sql", "level": "hidden", "except": ["public"]}]
    view = mount(root, "--not-secret", "app", levels=rules)
    assert [name for name in files if content(view / name) == "secret"] == files[2:]
