"""Remote evaluators: the real OPA, and a server that is slow, down or talks nonsense."""

import itertools
import json
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from policyfs.policy.decision import OPERATIONS
from policyfs.policy.rego.config import load_chain
from tests.policy.calls import POLICIES, append, content, names, outcome, session_policy
from tests.policy.servers import chain, free_port, http, opa_server, verdict
from tests.support import eventually, sh, write_rego, write_tree

HOME = "/data/workspace/alice"
PATHS = [HOME, f"{HOME}/a.log", f"{HOME}/é\n\udcff.tmp", f"{HOME}2/B.LOG", "/data/workspace"]
ODD_SESSIONS = ["", ".", "..", "../workspace", "alice/", "alice\n", "*", "\udcff"]


def answers(source, headers, requests):
    """Whether each request is allowed. No evaluator may break."""
    evaluator = load_chain(chain(source)[1], [], headers)
    refusals = [evaluator.refusal(*request) for request in requests]
    assert not [refusal for refusal in refusals if refusal and refusal.failed]
    return [refusal is None for refusal in refusals]


@pytest.mark.parametrize("policy", sorted(POLICIES.glob("*.rego")), ids=lambda path: path.name)
def test_a_shipped_policy_answers_alike_on_regorus_and_opa(policy):
    with_destination = ("rename", "copyFile", "symlink")
    requests = [
        *itertools.product(sorted(OPERATIONS), PATHS),
        *itertools.product(with_destination, PATHS, PATHS),
    ]
    with opa_server(policy, free_port()) as url:
        for headers in ({}, {"session-id": "alice"}):
            local = answers(policy, headers, requests)
            assert answers(url, headers, requests) == local
    assert set(local) == {True, False}


def test_odd_session_ids_get_nothing_on_either_engine():
    policy = POLICIES / "filesystem.rego"
    with opa_server(policy, free_port()) as url:
        for source, session in itertools.product((policy, url), ODD_SESSIONS):
            paths = [*PATHS, f"/data/workspace/{session}/a"]
            requests = [("readFile", path) for path in paths]
            assert not any(answers(source, {"session-id": session}, requests)), session


def test_a_mount_follows_opa_as_it_comes_and_goes(mount, root, tmp_path):
    port, policy = free_port(), session_policy(tmp_path, root)
    write_tree(root, {"alice/a": "x", "bob/b": "x"})
    view = mount(root, *chain(f"http://127.0.0.1:{port}"), "--mcp-header", "session-id=alice")
    for _ in range(2):
        assert content(view / "alice/a") == outcome(append, view / "alice/new") == "EACCES"
        with opa_server(policy, port):
            assert sh("cd alice; mkdir d; cp a d; mv d e; cat e/a; rm -r e; ls", view) == "xa\n"
            assert content(view / "bob/b") == "EACCES"
            assert outcome(os.rename, view / "alice/a", view / "bob/a") == "EACCES"
    assert content(view / "alice/a") == "EACCES"


def test_no_remote_answer_is_reused(mount, root, server):
    def looks():
        return [outcome(os.stat, view / "a"), outcome(os.listdir, view), content(view / "a")]

    view = mount(write_tree(root, {"a": "x"}), *chain(server.url))
    for allow in (True, False, True):
        server.reply = lambda _, allow=allow: verdict(allow)
        assert looks() == (["ok", "ok", "x"] if allow else ["EACCES"] * 3)


def test_nonsense_denies(mount, root, server):
    allowing = json.dumps({"result": {"allow": True}})
    bodies = ["", "<html>", "null", "[]", "{}", '{"result": true}', '{"result": null}']
    bodies += ['{"allow": true}', allowing[:-1], allowing + "x", "[" * 100_000]
    replies = [*map(http, bodies), *map(verdict, ("true", 1, [True], None))]
    replies += [
        http(allowing, "500 Broken"),
        http(allowing, f"302 Found\r\nLocation: {server.url}"),
    ]
    replies += [b"", b"\xff\x00\r\n\r\n", verdict(True)[:-5], http(" " * (2 << 20) + allowing)]
    view = mount(write_tree(root, {"a": "x"}), *chain(server.url))
    for reply in replies:
        server.reply = lambda _, reply=reply: reply
        assert content(view / "a") == outcome(append, view / "new") == "EACCES", reply[:80]
    server.reply = lambda _: verdict(True)
    assert (names(view), content(view / "a")) == (["a"], "x")


def test_a_slow_server_holds_up_only_those_who_wait_for_it(mount, root, server):
    def dribble():
        for byte in verdict(True):
            released.wait(0.5)
            yield bytes([byte])

    def reply(document):
        name = os.path.basename(document["path"])
        if name == "silent":
            released.wait(60)
        return dribble() if name == "dribbled" else verdict(True)

    write_tree(root, {"silent": "x", "dribbled": "x", "quick": "x"})
    released, server.reply = threading.Event(), reply
    view = mount(root, *chain(server.url))
    with ThreadPoolExecutor() as pool:
        try:
            started = time.monotonic()
            waiting = [pool.submit(content, view / name) for name in ("silent", "dribbled")]
            eventually(lambda: str(root / "silent") in {each["path"] for each in server.asked})
            assert content(view / "quick") == "x"
            assert not any(each.done() for each in waiting)
            assert [each.result(timeout=25) for each in waiting] == ["EACCES", "EACCES"]
            assert time.monotonic() - started >= 5
        finally:
            released.set()
    assert content(view / "silent") == "x"


@pytest.mark.parametrize(("mode", "read"), [("all", "EACCES"), ("any", "x")])
def test_a_broken_server_counts_as_one_denial(mount, root, tmp_path, server, mode, read):
    server.reply = lambda _: b""
    local = write_rego(tmp_path / "open.rego", "allow := true")
    remote = {"url": f"{server.url}/", "policy_path": "team/files"}
    assert (
        content(mount(write_tree(root, {"a": "x"}), *chain(remote, local, mode=mode)) / "a") == read
    )
    assert server.targets == {"/v1/data/team/files"}
