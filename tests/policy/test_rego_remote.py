"""Remote evaluators: the real OPA, and a server that is slow, down or talks nonsense."""

import itertools
import json
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from policyfs.policy.decision import OPERATIONS
from policyfs.policy.levels import PolicyError
from policyfs.policy.rego.config import load_chain
from tests.policy.calls import POLICIES, append, content, names, outcome, session_policy
from tests.policy.servers import chain, free_port, http, opa_server, verdict
from tests.support import eventually, policyfs, sh, write_rego, write_tree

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


@pytest.mark.parametrize("mode", ["all", "any"])
def test_a_broken_server_denies_in_either_mode(mount, root, tmp_path, server, mode):
    server.reply = lambda _: b""
    local = write_rego(tmp_path / "open.rego", "allow := true")
    remote = {"url": f"{server.url}/", "policy_path": "team/files"}
    view = mount(write_tree(root, {"a": "x"}), *chain(remote, local, mode=mode))
    assert content(view / "a") == "EACCES"
    server.reply = lambda _: verdict(mode == "all")
    assert content(view / "a") == "x"
    assert server.targets == {"/v1/data/team/files"}


TOKEN = "c2VjcmV0.dG9rZW4"


def test_a_restarted_https_server_denies_nothing(tmp_path, monkeypatch):
    sh(
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert"
        " -subj /CN=opa -addext subjectAltName=IP:127.0.0.1",
        tmp_path,
    )
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert"))
    port, policy = free_port(), write_rego(tmp_path / "p.rego", "allow := true")
    tls = ["--tls-cert-file", tmp_path / "cert", "--tls-private-key-file", tmp_path / "key"]
    remote = load_chain(chain(f"https://127.0.0.1:{port}")[1], [], {})
    for _ in range(2):
        with opa_server(policy, port, *tls):
            assert remote.refusal("stat", "/a") is None


def test_a_token_opens_opa_and_shows_nowhere(root, tmp_path, own_state):
    policy = write_tree(
        tmp_path / "opa",
        {
            "authz.rego": f'package system.authz\nallow := input.identity == "{TOKEN}"',
            "files.rego": "package mcp.filesystem\nallow := true",
        },
    )
    write_tree(root, {"a": "x\n", "token": f"\ufeff{TOKEN}\r\n", "../wrong": "other"})
    sh("git init -q; git add .", root)  # a tracked policy file would be shown read-only
    guarded = ["--authentication=token", "--authorization=basic"]
    with opa_server(policy, free_port(), *guarded) as url:
        wrong = load_chain(chain({"url": url, "token_file": str(tmp_path / "wrong")})[1], [], {})
        assert "HTTP status 401" in wrong.refusal("stat", "/a").reason
        options = [*chain({"url": url, "token_file": str(root / "token")}), "--git", "safe"]
        script = "cat a token; git show :token; env; cat /proc/*/cmdline /proc/*/environ"
        done = policyfs("run", *options, "--", "sh", "-c", script, cwd=root)
    assert done.stdout.startswith("x\n")
    assert "token: No such file" in done.stderr
    logs = [path.read_bytes() for path in own_state.rglob("*") if path.is_file()]
    assert TOKEN.encode() not in b"".join([(done.stdout + done.stderr).encode(), *logs])


def test_no_error_quotes_the_token(tmp_path, server):
    given = chain({"url": server.url, "token_file": str(tmp_path / "token")})[1]
    (tmp_path / "token").write_text(f"Bearer {TOKEN}")
    with pytest.raises(PolicyError, match="must hold the token alone") as raised:
        load_chain(given, [], {})
    (tmp_path / "token").write_text(TOKEN)
    server.reply = lambda _: f"Authorization: Bearer {TOKEN}\r\n\r\n".encode()
    refusal = load_chain(given, [], {}).refusal("stat", "/a")
    assert refusal.failed
    assert TOKEN not in str(raised.value) + refusal.reason
