"""Awkward input gives a clear result, never a hang."""

import json
import os

import pytest

from policyfs.client import Mount
from policyfs.mcp import limits
from policyfs.mcp.call import Call, ServerFacts
from policyfs.mcp.drafts import Drafts
from policyfs.mcp.tools import listing, searching
from policyfs.mcp.workspace import Workspace
from tests.support import write_tree


def test_the_ends_of_a_huge_file_are_read_but_not_the_whole(server, here):
    with (here / "huge").open("wb") as file:
        file.write(b"first\nsecond\n")
        file.seek(1 << 40)
        file.write(b"\nbefore\r\nlast\r\n")
    assert server.ok("read_text_file", path=here / "huge", head=2) == "first\nsecond"
    assert server.ok("read_text_file", path=here / "huge", tail=1) == "last"
    assert server.ok("read_text_file", path=here / "huge", tail=2) == "before\nlast"
    assert "16 MiB" in server.error("read_text_file", path=here / "huge", head=3)
    assert "head or tail" in server.error("read_text_file", path=here / "huge")
    assert "16 MiB" in server.error("read_media_file", path=here / "huge")
    (here / "huge").unlink()


@pytest.mark.parametrize("count", [1, 2730, 2731, 2732, 9000, 10**30])
def test_head_and_tail_split_no_character(server, here, count):
    lines = [f"€{number % 100:02}" for number in range(9000)]
    write_tree(here, {"file": "\n".join(lines) + "\n"})
    assert server.ok("read_text_file", path=here / "file", head=count).split("\n") == lines[:count]
    assert server.ok("read_text_file", path=here / "file", tail=count).split("\n") == lines[-count:]


def test_large_content_goes_both_ways_up_to_the_limit(server, here):
    content = "é" * 1_000_000
    server.ok("write_file", path=here / "file", content=content)
    assert server.ok("read_text_file", path=here / "file") == content
    too_much = "x" * (limits.CONTENT_BYTES + 1)
    assert "16 MiB" in server.error("write_file", path=here / "file", content=too_much)


def test_no_tool_waits_for_a_fifo(server, here):
    os.mkfifo(fifo := here / "fifo")
    faults = {
        server.error("read_text_file", path=fifo),
        server.error("read_text_file", path=fifo, tail=1),
        server.error("read_media_file", path=fifo),
        server.error("write_file", path=fifo, content="x"),
        server.error("edit_file", path=fifo, edits=[]),
        server.error("grep_files", path=fifo, pattern="x"),
        server.error("copy_file", source=fifo, destination=here / "copy"),
    }
    assert faults == {f"Not a regular file: {fifo}"}
    assert server.ok("grep_files", path=here, pattern="x") == "No matches found"


def test_runaway_patterns_end(server, here):
    write_tree(here, {"a" * 200: "a" * 5000 + "!"})
    assert server.ok("grep_files", path=here, pattern="^(a+)+$") == "No matches found"
    assert "too slow" in server.error("search_files", path=here, pattern="+(+(a|aa))[bc]")
    assert "Invalid glob" in server.error("search_files", path=here, pattern="{1..99999999}")
    assert "regex parse error" in server.error("grep_files", path=here, pattern="(")


@pytest.mark.parametrize("character", ["\0", "\n", "\x1b", "\u202e", "\u200b", "\ufeff"])
def test_a_path_with_an_invisible_character_is_rejected(server, here, character):
    fault = server.error("write_file", path=f"{here}/a{character}b", content="")
    assert fault.startswith("Invalid path")
    assert character not in fault
    assert os.listdir(here) == []


def test_odd_names_on_disk_are_shown_escaped(server, here):
    write_tree(here, {"a\n[FILE] forged": "needle", os.fsdecode(b"caf\xe9"): b"needle \xff"})
    names = ["a\\n[FILE] forged", "caf\\udce9"]
    assert server.ok("list_directory", path=here).split("\n") == [f"[FILE] {n}" for n in names]
    assert [each["name"] for each in json.loads(server.ok("directory_tree", path=here))] == names
    assert server.ok("grep_files", path=here, pattern="needle").split("\n") == [
        f"{here}/{names[0]}:1:needle",
        f"{here}/{names[1]}:1:needle \ufffd",
    ]


@pytest.mark.parametrize(
    ("tool", "arguments", "fault"),
    [
        ("read_text_file", {}, "path: Field required"),
        ("read_text_file", {"path": 1}, "path: Input should be a valid string"),
        ("read_text_file", {"path": "a", "head": -1}, "head: Input should be greater"),
        ("read_text_file", {"path": "a" * 5000}, "longer than 4096"),
        ("read_text_file", {"path": "a" * 300}, "ENAMETOOLONG"),
        ("create_directory", {"path": "never/" + "a" * 300}, "ENAMETOOLONG"),
        ("grep_files", {"path": ".", "pattern": "\0"}, "pattern"),
    ],
)
def test_bad_arguments_are_named(server, shared, tool, arguments, fault):
    assert fault in server.error(tool, **arguments)
    assert not (shared / "root/never").exists()


def test_grep_options(server, here):
    files = {"a.py": "one\r\nTwo\r\nthree\r\n", "b.txt": "two.\n--x\n", "sub/c.py": "two\n"}
    write_tree(here, files | {".ignore": "*", "binary": "\0two", "long": "x" * 9000 + "needle"})

    def grep(pattern, path=here, **more):
        found = server.ok("grep_files", path=path, pattern=pattern, **more)
        return found.replace(f"{here}/", "").split("\n")

    assert grep("two") == ["b.txt:1:two.", "sub/c.py:1:two"]
    assert grep("two$", ignoreCase=True, glob="*.py") == ["a.py:2:Two", "sub/c.py:1:two"]
    assert grep("two", excludePatterns=["sub"]) == grep("o.", literal=True) == ["b.txt:1:two."]
    assert grep("Two", here / "a.py", context=1) == ["a.py-1-one", "a.py:2:Two", "a.py-3-three"]
    assert grep("--x") == ["b.txt:2:--x"]
    assert grep("two", glob="*.none") == ["No matches found"]
    assert grep("two", maxResults=1)[1:] == ["[truncated: more than 1 matches; narrow the search]"]
    assert grep("needle") == [f"long:1:{'x' * 250}needle [line truncated]"]


def test_a_tree_that_is_too_deep_is_marked_and_stays_valid_json(server, here):
    write_tree(here, {"d/" * (limits.DEPTH + 5): ""})
    tree, note = server.call("directory_tree", path=here).content
    assert json.loads(tree.text)[0]["name"] == "d"
    assert note.text.startswith("[truncated: folders are nested")
    fault = server.error("delete_file", path=here / "d", recursive=True, permanent=True)
    assert fault.startswith("Nothing was deleted")


@pytest.mark.parametrize(("limit", "value"), [("RESULT_ENTRIES", 5), ("SECONDS", 0)])
def test_a_walk_past_a_limit_is_marked(mount, root, monkeypatch, limit, value):
    write_tree(root, {f"{number}/file": "text" for number in range(10)})
    monkeypatch.setattr(limits, limit, value)
    with Mount(str(mount(root))) as view:
        space = Workspace(
            view, [str(root)], Call(ServerFacts("ignore", False, 0)), Drafts("unused")
        )
        tree = listing.directory_tree(space, ".").structured
        texts = [
            listing.list_directory(space, "."),
            searching.search_files(space, ".", "**"),
            searching.grep_files(space, ".", "text"),
            "name\n" * json.dumps(json.loads(tree["content"])).count("name") + tree["truncated"],
        ]
    for text in texts:
        *entries, note = text.replace("No matches found\n", "").split("\n")
        assert len(entries) == value
        assert note.startswith("[truncated: ")
