import os
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from policyfs.client import Launch
from policyfs.mcp.mounts import PrivateMounts
from policyfs.policy.options import Options
from tests.mcp.clients import GENERATIONS, TOKEN, over_http, state_in
from tests.support import REPO, eventually, write_tree

OPENING = {
    "jsonrpc": "2.0",
    "id": 1,
    "method": "initialize",
    "params": {
        "protocolVersion": "2025-11-25",
        "capabilities": {},
        "clientInfo": {"name": "test", "version": "1"},
    },
}
BEARER = {"Authorization": f"Bearer {TOKEN}"}


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tenants") / "workspace"
    return write_tree(folder, {"a/own": "of a", "a/sub/": "", "b/own": "of b"})


@pytest.fixture(scope="module")
def tenants(workspace):
    policy = (REPO / "policies/filesystem.rego").read_text()
    copy = workspace.with_name("filesystem.rego")
    copy.write_text(policy.replace('workspace := "/data/workspace"', f'workspace := "{workspace}"'))
    options = ("--rego", copy, "--allowed-host", "files.test")
    with over_http(workspace, *options, env=state_in(workspace.with_name("state"))) as server:
        yield server


def status(server, headers):
    headers = {"Accept": "application/json, text/event-stream", **headers}
    return httpx2.post(server.url, json=OPENING, headers=headers, trust_env=False).status_code


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        (BEARER, 200),
        ({}, 401),
        ({"Authorization": "Bearer"}, 401),
        ({"Authorization": "Bearer wrong"}, 401),
        ({"Authorization": f"Basic {TOKEN}"}, 401),
        (BEARER | {"Origin": "http://other.test"}, 403),
        (BEARER | {"Origin": "http://other.test", "MCP-Protocol-Version": "2026-07-28"}, 403),
        (BEARER | {"Origin": "http://localhost:1"}, 403),
        (BEARER | {"Host": "other.test"}, 421),
        (BEARER | {"Host": "files.test", "Origin": "https://files.test"}, 200),
    ],
)
def test_token_host_and_origin_are_checked(tenants, headers, expected):
    assert status(tenants, headers) == expected


def test_parallel_sessions_reach_only_their_own_files(tenants, workspace):
    def work(me, other, mode):
        with tenants.session({"X-MCP-Session-Id": me}, mode=mode) as session:
            for number in range(10):
                session.ok("write_file", path=f"{me}/note", content=f"{me}{number}")
                assert session.ok("read_text_file", path=f"{me}/note") == f"{me}{number}"
                fault = session.error("read_text_file", path=f"{me}/../{other}/own")
                assert (
                    fault == f"fs.readFile denied by policy: {workspace}/{other}/own is not allowed"
                )
            for tool, arguments in [
                ("write_file", {"path": f"{other}/own", "content": ""}),
                ("list_directory", {"path": other}),
                ("directory_tree", {"path": "."}),
                ("grep_files", {"path": other, "pattern": "of"}),
                ("copy_file", {"source": f"{other}/own", "destination": f"{me}/taken"}),
                ("move_file", {"source": f"{me}/own", "destination": f"{other}/given"}),
                ("delete_file", {"path": f"{other}/own"}),
            ]:
                assert "denied by policy" in session.error(tool, **arguments)
            assert (
                session.ok("grep_files", path=me, pattern="of") == f"{workspace}/{me}/own:1:of {me}"
            )
            session.ok("delete_file", path=f"{me}/note")
            session.error("restore_file", path=f"{other}/note")
            session.ok("restore_file", path=f"{me}/note")

    with ThreadPoolExecutor() as threads:
        list(threads.map(work, "ab", "ba", GENERATIONS))
    assert [(workspace / name / "note").read_text() for name in "ab"] == ["a9", "b9"]


def test_a_session_without_an_identity_reaches_nothing(tenants):
    with tenants.session() as session:
        assert "denied by policy" in session.error("read_text_file", path="a/own")


def test_an_identity_sent_twice_is_refused(tenants):
    with tenants.session({"X-MCP-Session-Id": "a", "x-mcp-session-id": "b"}) as session:
        assert "more than once" in session.error("read_text_file", path="a/own")


@pytest.mark.parametrize("mode", GENERATIONS)
def test_roots_only_narrow_and_only_for_their_own_session(tenants, workspace, tmp_path, mode):
    identity = {"X-MCP-Session-Id": "a"}
    with (
        tenants.session(identity, mode=mode, roots=[tmp_path]) as session,
        tenants.session(identity, mode=mode, roots=[]) as bystander,
    ):
        assert session.allowed() == [workspace]
        session.offer(workspace / "a/sub")
        eventually(lambda: session.allowed() == [workspace / "a/sub"])
        assert "outside allowed" in session.error("read_text_file", path=workspace / "a/own")
        assert bystander.ok("read_text_file", path="a/own") == "of a"
        session.offer(workspace.parent)
        eventually(lambda: session.allowed() == [workspace])


def test_a_token_is_generated_and_the_command_lines_header_wins(tenants, workspace):
    options = ("--rego", workspace.with_name("filesystem.rego"), "--mcp-header", "Session-Id=b")
    with over_http(workspace, *options, env={"POLICYFS_TOKEN": ""}) as server:
        assert status(server, BEARER) == status(server, {"Authorization": "Bearer"}) == 401
        with server.session({"X-MCP-Session-Id": "a"}) as session:
            assert session.ok("read_text_file", path="b/own") == "of b"
            assert "denied by policy" in session.error("read_text_file", path="a/own")


def test_an_existing_mount_takes_no_identity(mount, root):
    with over_http("--mount", mount(root)) as server, server.session({"X-MCP-A": "b"}) as session:
        assert "existing mount" in session.error("list_directory", path=".")


def test_a_full_pool_closes_an_idle_mount_and_never_a_busy_one(root):
    options = Options(roots=[str(root)], headers={})._asdict()
    pool = PrivateMounts(
        options,
        Launch(options, "mcp").wait(),
        size=2,
        can_widen=False,
        before_serving=lambda _: None,
    )
    try:
        with pool.lease(pool.roots, {}) as busy:
            with pool.lease(pool.roots, {"id": "a"}) as idle:
                pass
            with pool.lease(pool.roots, {"id": "b"}):
                assert idle.daemon.poll() == 0
                assert os.listdir(busy.top) == []
    finally:
        pool.close()
