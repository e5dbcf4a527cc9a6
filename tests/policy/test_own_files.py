"""Policy files, the audit log and the trash are hidden wherever they lie."""

import json
import os

import pytest

from policyfs.client import Launch, Mount
from tests.policy.calls import append, content, exchange, names, outcome
from tests.support import sh, write_levels, write_rego, write_tree


def test_every_kind_of_policy_file_is_hidden(mount, root):
    write_tree(root, {"etc/folder/": "", "etc/other": "x", "spare": "x"})
    etc = root / "etc"
    urls = [write_rego(etc / "one.rego", "allow := true"), etc / "folder"]
    write_rego(etc / "folder/two.rego", "allow := true")
    chain = {"filesystem": {"policies": [{"url": url.as_uri()} for url in urls]}}
    (etc / "chain.json").write_text(json.dumps(chain))
    levels = write_levels(etc / "levels.json", {})
    sh("ln etc/levels.json hard; ln -s etc/one.rego soft", root)
    view = mount(root, "--allow-secrets", "-c", levels, "--policies-json", etc / "chain.json")
    assert (names(view), names(view / "etc")) == (["etc", "spare"], ["other"])
    for name in ("levels.json", "chain.json", "one.rego", "folder"):
        assert content(view / "etc" / name) == "ENOENT"
        assert outcome(os.rename, view / "spare", view / "etc" / name) == "EACCES"
    assert outcome(append, view / "etc/folder/added.rego") == "ENOENT"
    assert outcome(os.rename, view / "etc", view / "moved") == "EACCES"
    assert outcome(exchange, view / "spare", view / "etc") == "EACCES"


def test_a_policy_file_stays_hidden_when_the_owner_saves_it_anew(mount, root):
    view = mount(root, "-c", write_levels(root / "levels.json", {}))
    sh("cp levels.json new; mv new levels.json", root)
    assert names(view) == []


def test_a_hard_link_to_a_policy_file_outside_the_roots_is_hidden(mount, root, tmp_path):
    os.link(write_levels(tmp_path / "levels.json", {}), root / "alias")
    assert names(mount(root, "-c", tmp_path / "levels.json")) == []


@pytest.mark.parametrize("given", ["conf/levels.json", "first"])
def test_a_link_on_the_way_to_a_policy_file_cannot_be_replaced(mount, root, given):
    write_levels(write_tree(root / "real", {}) / "levels.json", {})
    sh("ln -s real conf; ln -s conf/levels.json first; touch spare", root)
    view = mount(root, "-c", root / given)
    assert outcome(os.unlink, view / "conf") != "ok"
    assert outcome(os.rename, view / "conf", view / "moved") != "ok"
    assert outcome(os.rename, view / "spare", view / "conf") != "ok"
    assert os.readlink(root / "conf") == "real"


def test_the_audit_log_and_its_older_parts_are_hidden(mount, root):
    write_tree(root, {"logs/audit.jsonl.1": "old", ".env": "x"})
    view = mount(root, "--audit-log", root / "logs/audit.jsonl")
    assert content(view / ".env") == "ENOENT"
    assert names(view / "logs") == []
    assert outcome(append, view / "logs/audit.jsonl") == "EACCES"
    assert outcome(append, view / "logs/audit.jsonl.2") == "EACCES"
    assert outcome(os.rename, view / "logs", view / "moved") == "EACCES"


def test_the_state_folder_and_the_trash_are_hidden(mount, root, monkeypatch):
    write_tree(root, {"a": "x", "state/": "", "data/": "", ".Trash-1000/files/old": "x"})
    monkeypatch.setenv("XDG_STATE_HOME", str(root / "state"))
    monkeypatch.setenv("XDG_DATA_HOME", str(root / "data"))
    view = mount(root)
    assert outcome(os.mkdir, view / "data/Trash") == "EACCES"
    with Mount(view) as client:
        client.trash(str(root / "a"))
    assert (names(root / "state"), names(root / "data")) == (["policyfs"], ["Trash"])
    assert sh("find . | sort", view).split() == [".", "./data", "./state"]


def test_a_private_mount_is_hidden_from_other_mounts(mount, root):
    view = mount("--insecure-open", "--readonly")
    with Launch({"roots": [str(write_tree(root, {"a": "x"}))]}, "test").wait() as private:
        assert content(view / root.relative_to("/") / "a") == "x"
        assert outcome(os.lstat, f"{view}{os.path.dirname(private.mountpoint)}") == "ENOENT"
