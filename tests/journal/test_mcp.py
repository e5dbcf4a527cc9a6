import json
import os

from tests.journal.trees import state
from tests.mcp.clients import served
from tests.support import eventually, policyfs, write_tree


def test_a_client_lists_and_undoes_its_own_changes(root, owner):
    files = {"notes": "mine\n", "src/a": "a\n", "src/b": "b\n", "old": "o\n", "back": "b\n"}
    before = state(write_tree(root, files), folder_times=False)
    with served(root) as server:
        assert server.ok("list_changes") == "No changes"
        server.ok("write_file", path="notes", content="agent\n")
        server.ok("delete_file", path="src", recursive=True)
        server.ok("move_file", source="old", destination="new")
        server.ok("delete_file", path="back")
        server.ok("restore_file", path="back")
        server.ok("write_file", path="made", content="agent\n")
        listed = server.ok("list_changes").replace(f"{root}/", "").splitlines()[1:]
        assert listed == [
            *("added made", "moved old -> new", "modified notes"),
            *("deleted src/", "deleted src/a", "deleted src/b"),
        ]
        server.ok("undo_changes", path="notes")
        assert server.ok("read_text_file", path="notes") == "mine\n"
        assert "No changes" in server.ok("undo_changes", path="notes")
        assert "notes" not in server.ok("list_changes")
        assert "outside" in server.error("undo_changes", path="..")
        (root / "made").write_text("the owner's\n")
        assert "someone changed it" in server.error("undo_changes", path="made")
        os.unlink(root / "made")

    with served(root, "--mcp-header", "user=other") as server:
        assert server.ok("list_changes") == "No changes"
        assert "No changes" in server.ok("undo_changes", path="src")
    with served(root) as server:  # the same identity, in its next session
        server.ok("undo_changes", path="src/a")
        assert server.ok("read_text_file", path="src/a") == "a\n"
    owner("undo", "--yes")
    assert state(root, folder_times=False) == before


def test_undo_goes_through_the_gate(root, mount):
    write_tree(root, {"log": "one\n", "notes": "mine\n"})
    rego = 'allow if input.operation != "writeFile"\nallow if not endswith(input.path, "/log")'
    mounted = mount("--undo", "--audit", "changes", root, rego=rego)
    for name in ("log", "notes"):
        with open(mounted / name, "a") as file:
            file.write("two\n")
    with served("--mount", mounted) as server:
        assert f"left {root}/log: the policy" in server.error("undo_changes", path=".")
    assert [(root / name).read_text() for name in ("log", "notes")] == ["one\ntwo\n", "mine\n"]
    events = eventually(lambda: policyfs("log", "--json", "--operation", "writeFile").stdout)
    verdicts = {(each["path"], each["verdict"]) for each in map(json.loads, events.splitlines())}
    assert verdicts == {(f"{root}/log", "deny"), (f"{root}/notes", "allow")}
    assert policyfs("undo", "--yes", cwd=root).returncode == 0
    assert (root / "log").read_text() == "one\n"


def test_without_a_journal_the_tools_say_so(root):
    with served(root, "--no-undo") as server:
        assert "keeps no journal" in server.error("list_changes")
