"""The files in policies/, each on a mount."""

import fcntl
import mmap
import os
import shutil

import pytest

from tests.policy.calls import (
    POLICIES,
    append,
    content,
    edited_copy,
    exchange,
    level,
    names,
    opening,
    outcome,
    session_policy,
)
from tests.support import sh, snapshot, write_tree


def test_project_levels(mount, root):
    expected = {
        "src/main.py": "normal",
        "src/secrets/token": "hidden",
        "infra/terraform.tfstate.backup": "hidden",
        "infra/prod.tfvars": "protected",
        "infra/example.tfvars": "normal",
        "config/prod.yml": "protected",
        "config/dev.yml": "normal",
        "data/private": "protected",
        ".github/workflows/ci.yml": "read_only",
        "Cargo.lock": "read_only",
        ".venv/.lock": "normal",
        "package-lock.json": "read_only",
        "node_modules/left-pad/package-lock.json": "normal",
        ".env": "hidden",
    }
    view = mount(write_tree(root, dict.fromkeys(expected, "x")), "-c", POLICIES / "project.json")
    assert {name: level(view / name) for name in expected} == expected


@pytest.fixture
def as_session(mount, root, tmp_path):
    write_tree(root, {"alice/docs/a": "a", "alice2/b": "b", "bob/b": "b", "top": "t"})
    policy = session_policy(tmp_path, root)
    return lambda *header: mount(root, "--rego", policy, *header)


def test_a_new_session_makes_its_folder_and_works_in_it(as_session, root):
    view = as_session("--mcp-header", "session-id=carol")
    script = """mkdir carol; cd carol; mkdir -p a/b; echo 1 > a/b/f; sed -i s/1/2/ a/b/f
        cp -a a c; mv c d; ln d/b/f hard; ln -s d/b/f soft; ln -s . here; rm -r a; cat soft; ls"""
    assert sh(script, view).split() == ["2", "d", "hard", "here", "soft"]
    assert content(root / "carol/hard") == "2\n"


def test_a_session_cannot_leave_its_folder(as_session, root):
    (root / "alice/to-bob").symlink_to("../bob/b")
    view, before = as_session("--mcp-header", "session-id=alice"), snapshot(root)
    own = view / "alice/docs/a"
    attempts = {
        "list the sessions": outcome(os.listdir, view),
        "list another": outcome(os.listdir, view / "bob"),
        "read another": content(view / "bob/b"),
        "read a longer id": content(view / "alice2/b"),
        "read through ..": content(view / "alice/../top"),
        "read through a link": content(view / "alice/to-bob"),
        "stat another's file": outcome(os.stat, view / "bob/b"),
        "stat another's absent file": outcome(os.stat, view / "bob/absent"),
        "write": outcome(append, view / "bob/new"),
        "move out": outcome(os.rename, own, view / "bob/a"),
        "move in": outcome(os.rename, view / "bob", view / "alice/bob"),
        "move its folder": outcome(os.rename, view / "alice", view / "eve"),
        "link out": outcome(os.link, own, view / "bob/a"),
        "symlink out": outcome(os.symlink, "../bob", view / "alice/link"),
    }
    assert attempts == dict.fromkeys(attempts, "EACCES")
    assert content(own) == "a"
    assert snapshot(root) == before


@pytest.mark.parametrize("session", [None, "", "alice/docs"])
def test_a_missing_or_odd_session_id_gets_nothing(as_session, session):
    view = as_session(*([] if session is None else ["--mcp-header", f"session-id={session}"]))
    assert {content(view / name) for name in ("alice/docs/a", "bob/b", "top")} == {"EACCES"}


def losses(victim, spare):
    """Every way to destroy a file or its content. `spare` is a file that may be changed."""
    folder = victim.parent
    return {
        "unlink": outcome(os.unlink, victim),
        "remove its folder": outcome(shutil.rmtree, folder),
        "overwrite": outcome(opening(os.O_WRONLY), victim),
        "update": outcome(opening(os.O_RDWR), victim),
        "truncate": outcome(os.truncate, victim, 0),
        "truncate on appending": outcome(opening(os.O_WRONLY | os.O_APPEND | os.O_TRUNC), victim),
        "truncate on reading": outcome(opening(os.O_RDONLY | os.O_TRUNC), victim),
        "chmod": outcome(os.chmod, victim, 0),
        "move away": outcome(os.rename, victim, spare.with_name("gone.tmp")),
        "move its folder": outcome(os.rename, folder, spare.with_name("gone.tmp")),
        "move over": outcome(os.rename, spare, victim),
        "exchange": outcome(exchange, spare, victim),
        "hard link": outcome(os.link, victim, spare.with_name("alias.tmp")),
    }


@pytest.mark.parametrize("policy", ["append-only-logs.rego", "no-delete.rego"])
def test_a_kept_file_only_grows(mount, root, policy):
    write_tree(root, {"logs/app.log": "first\n", "spare.tmp": "spare"})
    view, before = mount(root, "--rego", POLICIES / policy), snapshot(root)
    attempts = losses(view / "logs/app.log", view / "spare.tmp")
    assert attempts == dict.fromkeys(attempts, "EACCES")
    assert snapshot(root) == before

    with open(view / "logs/app.log", "a+b", buffering=0) as log:
        fcntl.fcntl(log, fcntl.F_SETFL, 0)
        os.pwrite(log.fileno(), b"second\n", 0)
        assert outcome(os.ftruncate, log.fileno(), 0) == "EACCES"
        assert outcome(mmap.mmap, log.fileno(), 1) != "ok"
    sh("ln -s logs/app.log link; echo third >> link; echo new >> new.log", view)
    assert outcome(os.truncate, view / "link", 0) == "EACCES"
    assert content(root / "logs/app.log") == "first\nsecond\nthird\n"
    assert content(view / "logs/app.log") == "first\nsecond\nthird\n"
    assert content(root / "new.log") == "new\n"


def test_append_only_logs_leaves_other_files_alone(mount, root):
    view = mount(write_tree(root, {"a.log": "1"}), "--rego", POLICIES / "append-only-logs.rego")
    sh("mkdir d; cp a.log d/copy; echo 2 > d/copy; mv d e; rm -r e", view)
    assert names(root) == ["a.log"]


def test_no_delete_lets_a_draft_take_a_free_name(mount, root):
    view = mount(root, "--rego", POLICIES / "no-delete.rego")
    sh("mkdir d; echo 1 > d/a.tmp; mv d/a.tmp d/a; echo 2 > b.tmp; rm b.tmp", view)
    assert (names(root), content(root / "d/a")) == (["d"], "1\n")


def test_no_delete_with_edits_keeps_every_name(mount, root, tmp_path):
    policy = edited_copy("no-delete.rego", tmp_path, "allow_edits := false", "allow_edits := true")
    view = mount(write_tree(root, {"a": "1", "b": "2"}), "--rego", policy)
    (view / "a").write_text("edited")
    (view / "c").write_text("new")
    assert outcome(os.unlink, view / "a") == outcome(os.rename, view / "a", view / "b") == "EACCES"
    assert [content(root / name) for name in names(root)] == ["edited", "2", "new"]
