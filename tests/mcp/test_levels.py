"""Each tool at each level."""

import json
import os
import shutil

import pytest

from tests.support import snapshot, write_tree

EDITS = [{"oldText": "content", "newText": "changed"}]
READS = {
    "read_file": lambda at: {"path": at / "file"},
    "read_text_file": lambda at: {"path": at / "file", "head": 1},
    "read_media_file": lambda at: {"path": at / "file"},
    "get_file_info": lambda at: {"path": at / "file"},
    "list_directory": lambda at: {"path": at},
    "list_directory_with_sizes": lambda at: {"path": at},
    "directory_tree": lambda at: {"path": at},
    "search_files": lambda at: {"path": at, "pattern": "**"},
    "grep_files": lambda at: {"path": at, "pattern": "content"},
    "grep_files in one": lambda at: {"path": at / "file", "pattern": "content"},
    "copy_file out": lambda at: {"source": at / "file", "destination": at.parent / "copy"},
}
CHANGES = {
    "write_file": lambda at: {"path": at / "file", "content": "changed"},
    "write_file new": lambda at: {"path": at / "new", "content": "changed"},
    "edit_file": lambda at: {"path": at / "file", "edits": EDITS},
    "edit_file dry": lambda at: {"path": at / "file", "edits": EDITS, "dryRun": True},
    "create_directory": lambda at: {"path": at / "a/b"},
    "move_file out": lambda at: {"source": at / "file", "destination": at.parent / "moved"},
    "move_file whole": lambda at: {"source": at, "destination": at.parent / "moved"},
    "move_file in": lambda at: {"source": at.parent / "other", "destination": at / "new"},
    "copy_file in": lambda at: {"source": at.parent / "other", "destination": at / "new"},
    "delete_file": lambda at: {"path": at / "file"},
    "delete_file whole": lambda at: {"path": at, "recursive": True, "permanent": True},
}
CALLS = READS | CHANGES
ALLOWED = {"normal": CALLS, "read_only": READS, "protected": {}, "hidden": {}}


@pytest.mark.parametrize("level", ALLOWED)
@pytest.mark.parametrize("call", CALLS)
def test_a_tool_does_what_the_level_allows_and_no_more(server, here, call, level):
    write_tree(here, {f"{level}/file": "content\n", "other": ""})
    before, tool, arguments = snapshot(here), call.split()[0], CALLS[call](here / level)
    result = server.call(tool, **arguments)
    assert result.is_error == (call not in ALLOWED[level]), result
    if result.is_error:
        assert result.content[0].text.startswith("ENOENT" if level == "hidden" else "Access denied")
        assert snapshot(here) == before
    else:
        changes = (call in CHANGES and call != "edit_file dry") or tool == "copy_file"
        assert (snapshot(here) != before) == changes


@pytest.mark.parametrize("level", ["read_only", "protected", "hidden"])
def test_restoring_to_a_restricted_name_is_denied(server, here, level):
    assert server.error("restore_file", path=here / level).startswith("Access denied")


ON_AN_EXISTING_PATH = [
    *(("read_text_file", {}), ("read_media_file", {}), ("get_file_info", {})),
    *(("list_directory", {}), ("list_directory_with_sizes", {}), ("directory_tree", {})),
    *(("search_files", {"pattern": "*"}), ("grep_files", {"pattern": "x"})),
    *(("edit_file", {"edits": EDITS}), ("delete_file", {}), ("delete_file", {"permanent": True})),
]


@pytest.mark.parametrize("below", ["", "/file", "/../other/x"])
def test_a_hidden_path_reads_exactly_like_a_missing_one(server, here, below):
    write_tree(here, {"hidden/file": "content", "other/": "", "read_only/": ""})

    def answers(name):
        path = f"{here}/{name}{below}"
        calls = [(tool, {"path": path, **more}) for tool, more in ON_AN_EXISTING_PATH]
        calls += [
            (tool, {"source": path, "destination": to})
            for tool in ("move_file", "copy_file")
            for to in (here / "new", here / "other", here / "read_only/new", here / "../../out")
        ]
        calls += [("write_file", {"path": f"{path}/new", "content": ""})]
        texts = [server.error(tool, **arguments) for tool, arguments in calls]
        texts.append(server.ok("read_multiple_files", paths=[path]))
        return [text.replace(name, "NAME") for text in texts]

    assert answers("hidden") == answers("absent")


def test_creating_a_hidden_name_fails_alike_whether_or_not_it_exists(server, here):
    def answers():
        return [
            server.error("write_file", path=here / "hidden", content=""),
            server.error("create_directory", path=here / "hidden"),
            server.error("copy_file", source=here / "file", destination=here / "hidden"),
            server.error("move_file", source=here / "file", destination=here / "hidden"),
        ]

    write_tree(here, {"file": ""})
    while_missing = answers()
    write_tree(here, {"hidden": "KEY=1"})
    assert answers() == while_missing


@pytest.fixture
def mixed(here):
    files = {f"{level}{end}": "needle\n" for level in ALLOWED for end in (".txt", "/inner")}
    write_tree(here, files | {"unwritable": ""})
    (here / "unwritable").chmod(0o444)
    return here


def test_listings_mark_restricted_entries_and_leave_out_hidden_ones(server, mixed):
    assert server.ok("list_directory", path=mixed).splitlines() == [
        "[DIR] normal",
        "[FILE] normal.txt",
        "[DIR] protected [protected]",
        "[FILE] protected.txt [protected]",
        "[DIR] read_only [read_only]",
        "[FILE] read_only.txt [read_only]",
        "[FILE] unwritable",
    ]
    sized = server.ok("list_directory_with_sizes", path=mixed)
    assert f"[FILE] {'protected.txt':30} {'0 B':>10} [protected]\n" in sized
    assert sized.endswith("Total: 4 files, 3 directories\nCombined size: 14 B")


def test_walks_mark_restricted_entries_and_enter_no_closed_folder(server, mixed):
    found = server.ok("search_files", path=mixed, pattern="**/{inner,*.txt}")
    assert found.replace(f"{mixed}/", "").splitlines() == [
        "normal/inner",
        "normal.txt",
        "protected.txt [protected]",
        "read_only/inner [read_only]",
        "read_only.txt [read_only]",
    ]
    tree = {each.pop("name"): each for each in json.loads(server.ok("directory_tree", path=mixed))}
    assert not [name for name in tree if "hidden" in name]
    assert tree["protected"] == {
        "type": "directory",
        "children": [],
        "unreadable": True,
        "level": "protected",
    }
    assert tree["read_only"]["children"] == [
        {"name": "inner", "type": "file", "level": "read_only"}
    ]


def test_grep_reads_only_what_may_be_read_and_says_that_it_skipped_some(server, mixed):
    *matches, note = server.ok("grep_files", path=mixed, pattern="needle").splitlines()
    names = ["normal.txt", "normal/inner", "read_only.txt", "read_only/inner"]
    assert matches == [f"{mixed}/{name}:1:needle" for name in names]
    assert "skipped" in note


def test_reading_several_files_reports_each_on_its_own(server, mixed):
    paths = [mixed / f"{level}.txt" for level in ALLOWED]
    parts = server.ok("read_multiple_files", paths=paths).split("\n---\n")
    assert ["needle" in part for part in parts] == [True, True, False, False]


def test_info_on_a_protected_file_gives_only_its_type(server, mixed):
    info = server.ok("get_file_info", path=mixed / "protected.txt").splitlines()
    assert {"size: 0", "isFile: true", "permissions: 000", "level: protected"} < set(info)
    assert "level: read_only" in server.ok("get_file_info", path=mixed / "read_only.txt")


@pytest.mark.parametrize("level", ["read_only", "protected", "hidden"])
@pytest.mark.parametrize("permanent", [False, True])
def test_a_recursive_delete_that_would_be_denied_changes_nothing(server, here, level, permanent):
    write_tree(here, {"top/a": "", f"top/m/{level}": "", "top/z": ""})
    before = snapshot(here)
    refusal = server.error("delete_file", path=here / "top", recursive=True, permanent=permanent)
    assert level not in refusal
    assert snapshot(here) == before


def test_links_lead_neither_out_of_the_roots_nor_round_a_level(server, here, tmp_path):
    outside = write_tree(tmp_path / "outside", {"file": "needle"})
    write_tree(here, {"protected": "needle", "plain": "text"})
    for name, target in {"out": outside, "round": "protected", "fine": here / "plain"}.items():
        (here / name).symlink_to(target)
    assert server.ok("read_text_file", path=here / "fine") == "text"
    assert "Access denied" in server.error("read_text_file", path=here / "round")
    refusal = server.error("write_file", path=here / "out/new", content="")
    assert "symlink target outside" in refusal
    assert str(outside) not in refusal
    assert "needle" not in server.ok("grep_files", path=here, pattern="needle")
    assert server.ok("search_files", path=here, pattern="**/file") == "No matches found"
    assert os.listdir(outside) == ["file"]
    shutil.rmtree(outside)
    assert server.error("write_file", path=here / "out/new", content="") == refusal


def test_the_policy_tool_tells_nothing_about_the_rules(server):
    assert server.call("security_policy").structured_content == {
        "enabled": True,
        "levels": ["normal", "read_only", "redacted", "protected", "hidden"],
        "precedence": "most_restrictive",
        "agent_can_modify": False,
    }


def test_a_readonly_server_offers_only_the_tools_that_read(serve, root):
    session = serve("--readonly", write_tree(root, {"file": "text"}))
    tools, facts = session.tools(), session.call("list_allowed_directories").structured_content
    assert all(tool.annotations.read_only_hint for tool in tools.values())
    assert (facts["profile"], facts["readonly"]) == ("readonly", True)
    assert facts["tool_count"] == len(tools) == 13
    assert "read-only" in session.error("write_file", path="file", content="")
    assert session.ok("read_text_file", path="file") == "text"
