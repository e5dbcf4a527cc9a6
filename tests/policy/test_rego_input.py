"""The input documents that each system call puts to the chain."""

import json
import os

import pytest

from policyfs.client import Mount
from tests.policy.calls import content, exchange, opening, outcome
from tests.policy.servers import chain, verdict
from tests.support import snapshot, write_tree

READ = {"encoding": "buffer"}
SINGLE = {"recursive": False}


def on(name, call, *arguments):
    return lambda scene: call(scene / name, *arguments)


def between(call, one, other):
    return lambda scene: call(scene / one, scene / other)


def opens(flags, name="file"):
    return on(name, opening(flags))


def to(destination):
    return {"destination": destination}


WRITE_FILE, READ_FILE = ("writeFile", "file", {}), ("readFile", "file", READ)
APPEND_FILE, WRITE_NEW = ("appendFile", "file", {}), ("writeFile", "new", {})
# A system call, then each document that it needs, other than the lookups' `stat`.
ROWS = {
    "opendir": (on("folder", os.listdir), ("readdir", "folder", {})),
    "readlink": (on("link", os.readlink), ("readlink", "link", {})),
    "read": (opens(os.O_RDONLY), READ_FILE),
    "read through a link": (opens(os.O_RDONLY, "link"), ("readlink", "link", {}), READ_FILE),
    "write": (opens(os.O_WRONLY), WRITE_FILE),
    "read and write": (opens(os.O_RDWR), WRITE_FILE, READ_FILE),
    "create": (opens(os.O_WRONLY | os.O_CREAT, "new"), WRITE_NEW),
    "mknod": (on("new", os.mkfifo), WRITE_NEW),
    "truncate": (on("file", os.truncate, 0), WRITE_FILE),
    "chmod": (on("file", os.chmod, 0o600), WRITE_FILE),
    "utime": (on("file", os.utime), WRITE_FILE),
    "setxattr": (on("file", os.setxattr, "user.new", b"1"), WRITE_FILE),
    "removexattr": (on("file", os.removexattr, "user.note"), WRITE_FILE),
    "append": (opens(os.O_WRONLY | os.O_APPEND), APPEND_FILE),
    "append and read": (opens(os.O_RDWR | os.O_APPEND), APPEND_FILE, READ_FILE),
    "create to append": (
        opens(os.O_WRONLY | os.O_APPEND | os.O_CREAT, "new"),
        ("appendFile", "new", {}),
    ),
    "append, truncating": (opens(os.O_WRONLY | os.O_APPEND | os.O_TRUNC), APPEND_FILE, WRITE_FILE),
    "read, truncating": (opens(os.O_RDONLY | os.O_TRUNC), READ_FILE, WRITE_FILE),
    "mkdir": (on("new", os.mkdir), ("mkdir", "new", SINGLE)),
    "unlink": (on("file", os.unlink), ("rm", "file", SINGLE)),
    "rmdir": (on("empty", os.rmdir), ("rm", "empty", SINGLE)),
    "rename": (between(os.rename, "file", "new"), ("rename", "file", to("new"))),
    "rename over": (
        between(os.rename, "other", "file"),
        ("rename", "other", to("file")),
        WRITE_FILE,
    ),
    "rename a folder": (
        between(os.rename, "folder", "new"),
        ("rename", "folder", to("new")),
        ("rename", "folder/inside", to("new/inside")),
    ),
    "exchange": (
        between(exchange, "file", "other"),
        ("rename", "file", to("other")),
        ("rename", "other", to("file")),
        ("writeFile", "other", {}),
        WRITE_FILE,
    ),
    "link": (
        between(os.link, "file", "new"),
        ("copyFile", "file", to("new")),
        ("readFile", "new", READ),
        *(READ_FILE, WRITE_FILE, WRITE_NEW),
    ),
    "symlink": (
        lambda scene: os.symlink("folder/../link", scene / "new"),
        ("symlink", "new", to("file")),
    ),
}


def stage(scene):
    write_tree(scene, {"file": b"\xff", "other": "x", "folder/inside": "x", "empty/": ""})
    os.setxattr(scene / "file", "user.note", b"1")
    (scene / "link").symlink_to("file")
    return scene


def document(scene, operation, name, more):
    paths = {"destination": str(scene / more["destination"])} if "destination" in more else {}
    return {"operation": operation, "path": str(scene / name), **more, **paths}


def as_set(documents):
    return {json.dumps(each, sort_keys=True) for each in documents}


def test_each_call_asks_exactly_its_documents(mount, root, server):
    scenes = {name: stage(root / name) for name in ROWS}  # later, watchers would be told of it
    view = mount(root, *chain(server.url))
    for name, (call, *needs) in ROWS.items():
        scene = scenes[name]
        server.asked.clear()
        call(view / name)
        asked = as_set(each for each in server.asked if each["operation"] != "stat")
        assert asked == as_set(document(scene, *need) for need in needs), name
    assert server.targets == {"/v1/data/mcp/filesystem"}


def test_denying_any_one_document_stops_the_call(mount, root, server):
    view = mount(root, *chain(server.url))
    for name, (call, *needs) in ROWS.items():
        scene = stage(root / name)
        before = snapshot(scene)
        for denied in (document(scene, *need) for need in needs):
            server.reply = lambda asked, denied=denied: verdict(asked != denied)
            assert outcome(call, view / name) == "EACCES", (name, denied)
            assert snapshot(scene) == before, (name, denied)


@pytest.mark.parametrize("call", [os.stat, os.listxattr, lambda p: os.getxattr(p, "user.note")])
def test_looking_asks_only_stat(mount, root, server, call):
    view = mount(stage(root), *chain(server.url))
    call(view / "file")
    asked = [each for each in server.asked if each["path"] != str(root)]
    assert as_set(asked) == as_set([document(root, "stat", "file", {})])


def test_a_local_policy_gets_the_same_document_with_the_headers(mount, root):
    headers = {"session-id": 'a"b\\=é', "team": ""}
    wanted = document(root, *READ_FILE) | {"mcp_headers": headers}
    options = ("--mcp-header", f"Session-Id={headers['session-id']}", "--mcp-header", "team=")
    rego = f"allow if input == {json.dumps(wanted, ensure_ascii=False)}"
    view = mount(write_tree(root, {"file": "x", "other": "x"}), *options, rego=rego)
    assert (content(view / "file"), content(view / "other")) == ("x", "EACCES")


def test_a_question_carries_what_the_kernel_cannot_know(mount, root, server):
    questions = [
        ("readFile", "file", {"encoding": "utf8"}),
        ("mkdir", "new", {"recursive": True}),
        ("rm", "empty", {"recursive": True}),
        ("copyFile", "file", to("new")),
    ]
    with Mount(mount(stage(root), *chain(server.url))) as client:
        for question in (document(root, *each) for each in questions):
            server.asked.clear()
            client.ask(**question)
            assert [each for each in server.asked if each["operation"] != "stat"] == [question]


def test_the_chain_is_not_asked_about_what_the_levels_refuse(mount, root, server):
    rules = {"file": "hidden", "folder": "protected", "other": "read_only"}
    view = mount(stage(root), *chain(server.url), levels=rules)
    assert [content(view / name) for name in ("file", "folder/inside")] == ["ENOENT", "EACCES"]
    assert outcome(os.truncate, view / "other", 0) == "EACCES"
    asked = {(each["operation"], each["path"]) for each in server.asked}
    assert asked <= {("stat", str(root)), ("stat", str(root / "other"))}
