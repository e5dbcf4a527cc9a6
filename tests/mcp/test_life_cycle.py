import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from policyfs.mcp import limits
from tests.mcp.clients import children_of
from tests.plain_user import as_plain_user
from tests.support import POLICYFS, TIMEOUT, daemon_pid, eventually, policyfs, run, write_tree

HELLO = {
    "protocolVersion": "2025-06-18",
    "capabilities": {},
    "clientInfo": {"name": "t", "version": "1"},
}


def request(number, method, params):
    return json.dumps({"jsonrpc": "2.0", "id": number, "method": method, "params": params}) + "\n"


def script(*calls):
    lines = [request(0, "initialize", HELLO)]
    for number, (tool, arguments) in enumerate(calls, 1):
        lines.append(request(number, "tools/call", {"name": tool, "arguments": arguments}))
    return "".join(lines)


def results(output):
    answers = sorted(map(json.loads, output.splitlines()), key=lambda answer: answer["id"])
    return [answer["result"]["content"][0]["text"] for answer in answers[1:]]


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z")
    except (FileNotFoundError, ProcessLookupError):
        return True


@pytest.mark.parametrize("how", [None, signal.SIGTERM, signal.SIGKILL])
def test_the_private_mount_ends_with_the_server(root, how):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([POLICYFS, "mcp", root], **pipes) as server:
        print(script(), end="", file=server.stdin, flush=True)
        assert "policyfs" in server.stdout.readline()
        (daemon,) = children_of(server.pid)
        assert f"mcp-{daemon}-" not in Path("/proc/self/mountinfo").read_text()
        server.stdin.close() if how is None else server.send_signal(how)
        assert server.wait(TIMEOUT) == (-how if how == signal.SIGKILL else 0)
    eventually(lambda: has_ended(daemon))


def test_when_the_daemon_dies_tools_say_so_and_write_nowhere(serve, mount, root):
    view = mount(write_tree(root, {"file": "text"}))
    session = serve("--mount", view)
    assert session.ok("read_text_file", path="file") == "text"
    os.kill(daemon := daemon_pid(view), signal.SIGKILL)
    eventually(lambda: has_ended(daemon))
    run("fusermount3", "-uz", view)
    for tool, arguments in [
        ("read_text_file", {"path": "file"}),
        ("write_file", {"path": view / "new", "content": ""}),
        ("create_directory", {"path": "new"}),
        ("search_files", {"path": ".", "pattern": "*"}),
        ("grep_files", {"path": ".", "pattern": "text"}),
        ("delete_file", {"path": "file"}),
    ]:
        assert "daemon has stopped" in session.error(tool, **arguments)
    assert (os.listdir(view), os.listdir(root)) == ([], ["file"])


def test_several_roots_and_a_root_named_through_a_link(serve, tmp_path):
    first, second = (write_tree(tmp_path / name / "app", {"file": name}) for name in "ab")
    (tmp_path / "link").symlink_to(second)
    session = serve(first, tmp_path / "link", env={"HOME": str(tmp_path)})
    assert session.allowed() == [first, second]
    assert session.ok("read_text_file", path="file") == "a"
    assert session.ok("read_text_file", path="~/link/file") == "b"
    assert session.ok("grep_files", path="~/link", pattern="b") == f"{second}/file:1:b"
    session.ok("move_file", source="file", destination=second / "moved")
    assert (second / "moved").read_text() == "a"
    (second / "moved").write_text("changed by the host")
    assert session.ok("read_text_file", path=second / "moved") == "changed by the host"


def test_requests_sent_before_the_input_ends_are_answered(root):
    calls = [
        ("write_file", {"path": "new", "content": "x"}),
        ("grep_files", {"path": "file", "pattern": "t"}),
    ]
    done = policyfs("mcp", write_tree(root, {"file": "text"}), input=script(*calls))
    assert results(done.stdout) == ["Successfully wrote to new", f"{root}/file:1:text"]


def test_a_request_that_is_too_long_or_not_utf8_is_refused_and_the_next_served(root):
    good = script(("write_file", {"path": "new", "content": "MARK"})).encode()
    hello, write = good.splitlines(keepends=True)
    bad = [write.replace(b"MARK", content) for content in (b"\xe9", b"x" * limits.MESSAGE_BYTES)]
    done = policyfs("mcp", root, input=b"".join([hello, *bad, write]), text=False)
    errors = [json.loads(line).get("error") for line in done.stdout.splitlines()]
    assert [error["message"] for error in errors if error] == [
        "Parse error",
        "The request is over the limit of 64 MiB",
    ]
    assert (root / "new").read_text() == "MARK"


def test_a_plain_user_is_served_and_bound_by_file_modes(tmp_path):
    calls = [
        ("write_file", {"path": "locked", "content": "new"}),
        ("write_file", {"path": "closed/file", "content": "new"}),
        ("delete_file", {"path": "tree", "recursive": True, "permanent": True}),
        ("grep_files", {"path": "tree", "pattern": "old"}),
    ]
    done = as_plain_user(
        f"""mkdir -p root/closed root/tree/m && cd root
        echo old | tee locked closed/file tree/a tree/m/file > tree/z
        chmod a-w locked closed tree/m
        echo '{script(*calls)}' | policyfs mcp .
        test "$(cat locked tree/a tree/z closed/file)" = $'old\\nold\\nold\\nnew'""",
        tmp_path,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    locked, closed, tree, found = results(done.stdout)
    assert (locked[:6], closed[:12], tree[:6]) == ("EACCES", "Successfully", "EACCES")
    assert found.count(":1:old") == 3


@pytest.mark.parametrize(
    ("arguments", "fault"),
    [
        ([], "no root"),
        (["--mount", "."], "is not a policyfs mountpoint"),
        (["--mount", ".", "--readonly"], "takes no roots or policy options"),
        (["--http", "8765", "."], "HOST:PORT"),
    ],
)
def test_a_bad_command_line_exits_with_one_line(root, arguments, fault):
    done = policyfs("mcp", *arguments, cwd=root, stdin=subprocess.DEVNULL)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert fault in done.stderr
