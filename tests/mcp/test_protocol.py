"""Messages that are broken or huge get a JSON-RPC error, in little memory."""

import json
import os
import resource
import sys

import httpx2

from policyfs.mcp import limits
from tests.mcp.clients import TOKEN, over_http
from tests.mcp.test_life_cycle import request, script
from tests.support import TIMEOUT, policyfs, run, write_tree

MANY_VALUES = request(1, "ping", {"x": "MARK"}).replace('"MARK"', f"[{'{},' * (20 << 20)}1]")


def in_little_memory(root, text):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))

    done = policyfs("mcp", root, input=text, preexec_fn=cap)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()][1:]


def test_each_bad_message_has_its_code(root):
    unknown = request("tool", "tools/call", {"name": "format_disk"})
    cursor = request("cursor", "tools/list", {"cursor": "nonsense"})
    lines = ["not json\n", "\r\n", "[]\n", "{}\n", unknown, cursor, unknown[:30]]
    done = policyfs("mcp", root, input=script() + "".join(lines))
    answers = [each for each in map(json.loads, done.stdout.splitlines()) if each["id"] != 0]
    codes = sorted((each["id"] or "", each["error"]["code"]) for each in answers)
    without_id = [("", code) for code in (-32700, -32700, -32600, -32600)]
    assert codes == [*without_id, ("cursor", -32602), ("tool", -32602)]


def test_huge_requests_and_files_of_empty_lines_take_little_memory(root):
    write_tree(root, {"file": "\n" * (15 << 20) + "\told\n"})
    punctuation = '{"a\\\\":[1,"\\' * limits.MESSAGE_VALUES
    calls = [
        ("edit_file", {"path": "file", "edits": [{"oldText": "  old", "newText": "  new"}]}),
        ("edit_file", {"path": "file", "edits": [{"oldText": "\n" * (9 << 20), "newText": ""}]}),
        ("write_file", {"path": "json", "content": punctuation}),
    ]
    answers = {
        each["id"]: each["error"]["message"] if "error" in each else each["result"]["content"][0]
        for each in in_little_memory(root, script(*calls) + MANY_VALUES)
    }
    first = (15 << 20) - 3
    assert f"@@ -{first},5 +{first},5 @@\n \n \n \n \n-\told\n+\tnew\n" in answers[1]["text"]
    assert "250000 lines" in answers[2]["text"]
    assert (root / "json").read_text() == punctuation
    assert "100000 JSON values" in answers[None]


def test_too_many_values_are_refused_over_http(root):
    with over_http(root) as server:
        headers = {"Authorization": f"Bearer {TOKEN}", "Content-Type": "application/json"}
        with httpx2.Client(headers=headers, timeout=TIMEOUT, trust_env=False) as http:
            answer = http.post(server.url, content=MANY_VALUES)
    assert (answer.status_code, answer.json()["error"]["code"]) == (413, -32600)


def test_the_next_start_clears_the_draft_of_a_killed_server(root, own_state):
    write_tree(root, {"sub/file": "old", "sub/.policyfs-0123456789abcdef.tmp": "not ours"})
    before = set(os.listdir(root / "sub"))
    die = "import os; os.rename = lambda *_, **__: os.kill(os.getpid(), 9)"
    program = f"{die}; from policyfs.cli.main import main; main()"
    write = script(("write_file", {"path": "sub/file", "content": "new"}))
    run(sys.executable, "-c", program, "mcp", root, input=write)
    assert len(set(os.listdir(root / "sub")) - before) == 1
    policyfs("mcp", root, input="")
    assert set(os.listdir(root / "sub")) == before
    assert (root / "sub/file").read_text() == "old"
    assert os.listdir(own_state / "policyfs/drafts") == []
