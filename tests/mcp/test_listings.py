"""The listings that a mount gives in one answer are those that the kernel gives one by one."""

import json
import os

from policyfs.client import Mount
from policyfs.mcp.call import Call, ServerFacts
from policyfs.mcp.drafts import Drafts
from policyfs.mcp.folders import open_folder
from policyfs.mcp.tools.listing import directory_tree
from policyfs.mcp.workspace import Workspace
from tests.support import write_tree

LEVELS = {"hidden*": "hidden", "protected*": "protected", "fixed*": "read_only"}
REGO = """
allow if not endswith(input.path, concat("", ["no_", input.operation]))
"""


def workspace(view, root):
    return Workspace(view, [str(root)], Call(ServerFacts("ignore", False, 0)), Drafts("unused"))


def test_they_show_what_the_kernel_shows(mount, root):
    names = ("hidden", "protected", "fixed", "plain", "no_stat", "fixed_no_stat", "no_readdir")
    write_tree(root, {f"files/{name}": "" for name in names})
    write_tree(root, {f"folders/{name}/inner": "" for name in names})
    write_tree(root, {"files/.env": "TOKEN=abcdefgh12345678\n", os.fsdecode(b"files/\xff"): ""})
    for name in names[:4]:
        (root / f"files/link to {name}").symlink_to(name)
        (root / f"folders/link to {name}").symlink_to(name)
        os.link(root / "files" / name, root / f"files/second name of {name}")

    with Mount(str(mount(root, levels=LEVELS, rego=REGO))) as view:
        by_kernel = {}
        closed = ("hidden", "protected", "no_readdir")
        for path in ("", "files", "folders", *(f"folders/{n}" for n in names if n not in closed)):
            with open_folder(workspace(view, root), str(root / path)) as folder:
                by_kernel[str(root / path)] = [
                    [entry.name, entry.is_dir(follow_symlinks=False)]
                    + [level for level in [folder.level(entry)] if level != "normal"]
                    for entry in folder.entries()
                ]
        assert view.listings(str(root)) == by_kernel
        assert ["second name of protected", False, "protected"] in by_kernel[str(root / "files")]
        assert not [row for rows in by_kernel.values() for row in rows if "hidden" in row[0]]

        assert list(view.listings(str(root), ["folders"])) == [str(root), str(root / "files")]
        for name in (*closed, "absent"):
            assert view.listings(str(root / "folders" / name)) == {}


def test_a_tree_is_whole_although_an_answer_is_limited(mount, root):
    sizes = {"a": 200, "b": 200, "c too large for an answer": 400, "d": 1}
    wanted = {at: [f"{n:0200}" for n in range(size)] for at, size in sizes.items()}
    write_tree(root, {f"{at}/{name}": "" for at, names in wanted.items() for name in names})
    with Mount(str(mount(root))) as view:
        assert list(view.listings(str(root))) == [str(root), str(root / "a")]
        tree = json.loads(directory_tree(workspace(view, root), "."))
    assert {at["name"]: [each["name"] for each in at["children"]] for at in tree} == wanted
