"""What the Rego chain sees of the tools, and what its denials do."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.mcp.clients import served, state_in
from tests.support import TIMEOUT, eventually, snapshot, write_rego, write_tree


class Recorder(BaseHTTPRequestHandler):
    """A remote evaluator that allows everything, in its own time."""

    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["input"]
        self.server.inputs.append(asked)
        if asked["path"].endswith("/stuck"):
            self.server.release.wait(TIMEOUT)
        if asked["operation"] == "readdir" and "/slow/" in asked["path"]:
            time.sleep(0.1)
        body = b'{"result": {"allow": true}}'
        self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))


@pytest.fixture(scope="module")
def evaluator():
    with ThreadingHTTPServer(("127.0.0.1", 0), Recorder) as server:
        server.inputs, server.release = [], threading.Event()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def recorded(evaluator, shared):
    chain = {"filesystem": {"policies": [{"url": f"http://127.0.0.1:{evaluator.server_port}"}]}}
    options = ("--policies-json", json.dumps(chain), "--mcp-header", "session-id=a")
    with served(shared / "root", *options, env=state_in(shared / "state")) as session:
        yield session


@pytest.mark.parametrize(
    ("tool", "arguments", "expected"),
    [
        ("read_text_file", {}, {"operation": "readFile", "encoding": "utf8"}),
        ("read_media_file", {}, {"operation": "readFile", "encoding": "buffer"}),
        ("get_file_info", {}, {"operation": "stat"}),
        ("write_file", {"content": ""}, {"operation": "writeFile"}),
        ("edit_file", {"edits": []}, {"operation": "readFile", "encoding": "utf8"}),
        ("delete_file", {}, {"operation": "rm", "recursive": False}),
        ("delete_file", {"recursive": True}, {"operation": "rm", "recursive": True}),
        ("create_directory", {}, {"operation": "mkdir", "recursive": True}),
        ("list_directory", {}, {"operation": "readdir"}),
        ("copy_file", None, {"operation": "copyFile"}),
        ("move_file", None, {"operation": "rename"}),
    ],
)
def test_the_chain_is_first_asked_the_tools_exact_operation(
    recorded, evaluator, here, tool, arguments, expected
):
    write_tree(here, {"it/" if "directory" in tool else "it": ""})
    path = str(here / "it")
    if arguments is None:
        expected = {**expected, "destination": str(here / "new")}
        recorded.ok(tool, source=path, destination=here / "new")
    else:
        assert not recorded.call(tool, path=path, **arguments).is_error
    first = next(asked for asked in evaluator.inputs if asked["path"] == path)
    assert first == {**expected, "path": path, "mcp_headers": {"session-id": "a"}}


def test_a_slow_call_holds_up_no_other(recorded, evaluator, here):
    write_tree(here, {"stuck": "late", "quick": "soon"})
    slow = recorded.start("read_text_file", path=here / "stuck")
    eventually(lambda: any(asked["path"].endswith("/stuck") for asked in evaluator.inputs))
    assert recorded.ok("read_text_file", path=here / "quick") == "soon"
    assert not slow.done()
    evaluator.release.set()
    assert slow.result(TIMEOUT).content[0].text == "late"


def test_a_long_walk_reports_progress(recorded, here):
    write_tree(here, {f"slow/{number}/file": "" for number in range(5)})
    reports = []

    async def note(progress, _total, _message):
        reports.append(progress)

    assert not recorded.call("directory_tree", path=here, progress=note).is_error
    assert len(reports) > 1
    assert reports == sorted(set(reports))


def test_a_cancelled_walk_stops(recorded, evaluator, here):
    write_tree(here, {f"slow/{number}/file": "" for number in range(8)})

    def listed():
        return {a["path"] for a in evaluator.inputs if a["operation"] == "readdir"}

    walk = recorded.start("directory_tree", path=here)
    eventually(lambda: str(here / "slow/0") in listed())
    walk.cancel()
    recorded.ok(
        "directory_tree",
        path=write_tree(
            here.with_name(here.name + "2"), {f"slow/{number}/": "" for number in range(8)}
        ),
    )
    assert str(here / "slow/7") not in listed()


RULES = """
name := regex.replace(input.path, `.*/`, "")
allow if { name == "text_only"; input.encoding == "utf8" }
allow if { not contains(name, "only"); not denied }
denied if { name == "no_mkdir"; input.operation == "mkdir"; not input.recursive }
denied if { name == concat("", ["no_", input.operation]); input.operation != "mkdir" }
"""


@pytest.fixture(scope="module")
def ruled(shared):
    rego = write_rego(shared / "rules.rego", RULES)
    with served(shared / "root", "--rego", rego, env=state_in(shared / "ruled")) as session:
        yield session


def denial(operation, path):
    return f"fs.{operation} denied by policy: {path} is not allowed"


def test_writing_needs_only_writefile_on_that_path(serve, root, tmp_path, own_state):
    rule = f'allow if {{ input.operation == "writeFile"; input.path == "{root}/out" }}'
    session = serve(root, "--rego", write_rego(tmp_path / "policy.rego", rule))
    for content in ("first", "then a longer one", "short", ""):
        session.ok("write_file", path="out", content=content)
        assert {path.name: path.read_text() for path in root.iterdir()} == {"out": content}
    assert session.error("read_text_file", path="out") == denial("readFile", root / "out")
    log = own_state / "policyfs/audit.jsonl"
    eventually(lambda: "readFile" in log.read_text())
    assert log.read_text().count('"rename"') == 1


def test_a_policy_can_allow_text_and_deny_bytes(ruled, here):
    write_tree(here, {"text_only": "text"})
    assert ruled.ok("read_text_file", path=here / "text_only") == "text"
    assert ruled.ok("grep_files", path=here / "text_only", pattern="x").endswith(":1:text")
    fault = ruled.error("read_media_file", path=here / "text_only")
    assert fault == denial("readFile", here / "text_only")


def test_a_dry_run_obeys_the_policy(ruled, here):
    path = write_tree(here, {"no_writeFile": "a"}) / "no_writeFile"
    assert ruled.error("edit_file", path=path, edits=[], dryRun=True) == denial("writeFile", path)


def test_a_copy_is_also_a_read_and_a_write(ruled, here):
    before = snapshot(write_tree(here, {"no_copyFile": "", "no_readFile": "", "file": ""}))
    for source, destination, operation in [
        ("no_copyFile", "new", "copyFile"),
        ("no_readFile", "new", "readFile"),
        ("file", "no_writeFile", "writeFile"),
    ]:
        fault = ruled.error("copy_file", source=here / source, destination=here / destination)
        assert fault == denial(operation, here / f"no_{operation}")
    assert snapshot(here) == before


def test_recursive_changes_that_the_chain_would_stop_change_nothing(ruled, here):
    files = ["one/a", "one/m/no_rm", "one/z", "two/a", "two/no_readdir/file", "two/z"]
    before = snapshot(write_tree(here, dict.fromkeys(files, "")))
    for name in ("one", "two"):
        ruled.error("delete_file", path=here / name, recursive=True, permanent=True)
    assert "fs.readdir denied" in ruled.error(
        "copy_file", source=here / "two", destination=here / "new"
    )
    assert "fs.mkdir denied" in ruled.error("create_directory", path=here / "a/no_mkdir/c")
    assert snapshot(here) == before


def test_walks_go_on_past_what_the_chain_denies(ruled, here):
    names = ["no_readdir/file", "no_readFile", "only_nothing", "z/file"]
    write_tree(here, dict.fromkeys(names, "needle"))
    assert ruled.ok("search_files", path=here, pattern="**/file") == f"{here}/z/file"
    tree = json.loads(ruled.ok("directory_tree", path=here))
    assert [each["name"] for each in tree if each.get("unreadable")] == ["no_readdir"]
    assert ruled.ok("grep_files", path=here, pattern="needle").count("needle") == 1
