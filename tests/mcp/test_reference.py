"""The same calls against @modelcontextprotocol/server-filesystem."""

import os
import shutil

import pytest

from tests.mcp.clients import reference
from tests.support import snapshot, write_tree

NUMBERED = "".join(f"line {number}\n" for number in range(1, 41))
TREE = {
    "README.md": NUMBERED,
    "crlf.txt": "one\r\ntwo\r\nthree",
    "bom.txt": "\ufeffmarked",
    "empty": "",
    "fence.md": "```py\nx\n```\nlast",
    ".dot/file.py": "",
    "_under.txt": "u" * 1152,
    "Zed.PNG": b"\x89PNG\x00\xff",
    "état.bin": b"\x00\x01" * 700_000,
    "song one.mp3": b"ID3",
    "src/main.py": "def main():\n    print(1)\n    print(2)\n",
    "src/lib/util.py": "",
    "src/lib/util.js": "",
    "src/node_modules/pkg/index.js": "",
    "vacant/": "",
}


def edit(path, *pairs, **more):
    edits = [{"oldText": old, "newText": new} for old, new in pairs]
    return "edit_file", {"path": path, "edits": edits, **more}


CALLS = [
    *(("read_text_file", {"path": name}) for name in ("README.md", "crlf.txt", "bom.txt", "empty")),
    *(("read_text_file", {"path": name}) for name in ("link", "src/../empty", "absent", "C:\\x")),
    ("read_file", {"path": "README.md", "head": 3}),
    ("read_text_file", {"path": "README.md", "head": 99}),
    ("read_text_file", {"path": "crlf.txt", "head": 2}),
    ("read_text_file", {"path": "crlf.txt", "tail": 2}),
    ("read_text_file", {"path": "crlf.txt", "tail": 0}),
    ("read_text_file", {"path": "crlf.txt", "head": 1, "tail": 1}),
    ("read_text_file", {"path": "../../outside"}),
    *(("read_media_file", {"path": name}) for name in ("Zed.PNG", "song one.mp3", "état.bin")),
    ("read_multiple_files", {"paths": ["crlf.txt", "absent", "empty"]}),
    ("write_file", {"path": "new.txt", "content": "é\r\n"}),
    ("write_file", {"path": "link", "content": "replaced"}),
    ("write_file", {"path": "absent/new", "content": ""}),
    edit("README.md", ("line 20\n", "twenty\nand more\n")),
    edit("README.md", ("line 2\n", ""), ("line 11", "x"), ("line 40", "y"), dryRun=True),
    edit("README.md", ("line 2\n", "x\n"), ("line 12", "y")),
    edit("README.md", ("line 7\n", "line 7\n")),
    edit("README.md", ("nowhere", "")),
    edit("fence.md", ("last", "end")),
    edit("empty", ("", "first\n")),
    edit("src/main.py", ("print(1) ", "print(3)")),
    *(("create_directory", {"path": name}) for name in ("a/b/c", "src")),
    *(("list_directory", {"path": name}) for name in (".", "vacant", "absent", "empty")),
    ("list_directory_with_sizes", {"path": "."}),
    ("list_directory_with_sizes", {"path": ".", "sortBy": "size"}),
    ("list_directory_with_sizes", {"path": "vacant"}),
    ("move_file", {"source": "src", "destination": "vacant/moved"}),
    ("move_file", {"source": "empty", "destination": "crlf.txt"}),
    ("move_file", {"source": "absent", "destination": "new"}),
    ("get_file_info", {"path": "absent"}),
    ("directory_tree", {"path": "vacant"}),
    *(
        ("directory_tree", {"path": ".", "excludePatterns": patterns})
        for patterns in ([], ["node_modules", "*.txt"], ["**/*.js"], ["lib/util.py"], ["src/**"])
    ),
    *(
        ("search_files", {"path": ".", "pattern": pattern})
        for pattern in (
            *(
                "*",
                "**",
                "*.py",
                "**/*.py",
                "src/*",
                "src/**",
                "**/lib/**",
                "*/*/*.{js,py}",
                "main",
            ),
            *(
                "[A-Z]*",
                "?????",
                "!**/*.py",
                "**/!(util).js",
                "**/*.@(md|txt)",
                "src/",
                "*.png",
                "",
            ),
        )
    ),
    ("search_files", {"path": "src", "pattern": "**", "excludePatterns": ["node_modules", "*.py"]}),
]


@pytest.fixture(scope="module")
def npm(shared):
    with reference(shared / "root") as session:
        yield session


def outcome(session, folder, tool, arguments):
    shutil.rmtree(folder)
    (write_tree(folder, TREE) / "link").symlink_to("README.md")

    def placed(name):
        return name if name.startswith("C:") else f"{folder}/{name}"

    arguments = {
        key: placed(value) if key in ("path", "source", "destination") else value
        for key, value in arguments.items()
    }
    if "paths" in arguments:
        arguments["paths"] = [f"{folder.name}/{name}" for name in arguments["paths"]]
    result = session.call(tool, **arguments)
    files = {name: facts[:3] for name, facts in snapshot(folder).items()}
    return result.is_error, result.content, result.structured_content, files


@pytest.mark.parametrize(("tool", "arguments"), CALLS, ids=lambda value: str(value)[:70])
def test_results_and_effects_are_the_reference_servers(server, npm, here, tool, arguments):
    assert outcome(server, here, tool, arguments) == outcome(npm, here, tool, arguments)


def test_names_parameters_and_annotations_are_the_reference_servers(server, npm):
    def shape(schema):
        kept = {
            key: schema[key] for key in ("type", "enum", "default", "required") if key in schema
        }
        below = {name: shape(each) for name, each in schema.get("properties", {}).items()}
        return kept, below, "items" in schema and shape(schema["items"])

    ours, theirs = server.tools(), npm.tools()
    added = {
        "copy_file",
        "grep_files",
        "delete_file",
        "restore_file",
        "list_changes",
        "undo_changes",
        "security_policy",
    }
    assert set(ours) == set(theirs) | added
    for name, tool in theirs.items():
        assert (ours[name].title, ours[name].annotations) == (tool.title, tool.annotations)
        assert shape(ours[name].input_schema) == shape(tool.input_schema)
    assert all(tool.description and tool.output_schema for tool in ours.values())


def test_file_info_differs_only_in_the_birth_time_and_the_zones_name(server, npm, here):
    os.utime(write_tree(here, {"file": "text"}) / "file", (10**9, 15 * 10**8))

    def info(session):
        lines = session.ok("get_file_info", path=here / "file").splitlines()
        return ["created" if "created: " in line else line.partition(" (")[0] for line in lines]

    assert info(server) == info(npm)


def test_the_allowed_directories_come_first_and_the_build_after_them(server, npm):
    listed, build = server.ok("list_allowed_directories").split("\n\n")
    assert listed == npm.ok("list_allowed_directories")
    assert [line.split(": ")[0] for line in build.split("\n")] == [
        "version",
        "commit",
        "build_date",
    ]


def test_the_policy_holds_for_the_reference_server_on_a_mount(mount, root):
    files = dict.fromkeys([".env", "vault/file", "lock", "denied", "open"], "secret")
    before = snapshot(write_tree(root, files))
    levels = {"vault": "protected", "lock": "read_only"}
    view = mount(root, levels=levels, rego='allow if not endswith(input.path, "/denied")')
    with reference(view) as npm:
        assert ".env" not in npm.ok("list_directory", path=view)
        assert "ENOENT" in npm.error("read_text_file", path=view / ".env")
        assert npm.ok("read_text_file", path=view / "lock") == "secret"
        for name in ("vault/file", "denied"):
            assert "EACCES" in npm.error("read_text_file", path=view / name)
        for name in (".env", "vault/file", "lock", "denied"):
            npm.error("write_file", path=view / name, content="changed")
            npm.error("move_file", source=view / name, destination=view / "moved")
        assert snapshot(root) == before
        npm.ok("write_file", path=view / "open", content="changed")
    assert (root / "open").read_text() == "changed"
