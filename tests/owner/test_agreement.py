"""What `check` and `explain` say is what a program meets on a real mount."""

import os

import pytest

from tests.owner.helpers import opened, outcome, report
from tests.support import write_levels, write_rego, write_tree

FILES = ".env src/a.py src/a.lock config/prod.yml vendor/a.js vault/a closed/a private/a notes.txt"
LEVELS = {"config/*.yml": "protected", "vendor": "read_only", "vault": "hidden"}
REGO = """
allow if not denied
denied if contains(input.path, "/private/")
denied if { endswith(input.path, ".lock"); input.operation in {"writeFile", "rm"} }
denied if { endswith(input.path, ".txt"); input.operation == "stat" }
denied if { endswith(input.path, ".txt"); input.encoding == "buffer" }
denied if { endswith(input.path, "/barred"); input.operation == "readlink" }
"""


@pytest.fixture(params=["levels", "rego", "readonly"])
def policy(request, root, tmp_path):
    write_tree(root, {**dict.fromkeys(FILES.split(), "text"), "binary.txt": b"\xff"})
    os.link(root / "config/prod.yml", root / "hard")
    (tmp_path / "elsewhere").touch()
    links = {"soft": ".env", "barred": "src/a.py", "out": "../elsewhere", "to-js": "vendor/a.js"}
    for name, text in links.items():
        (root / name).symlink_to(text)
    levels = write_levels(tmp_path / "levels.json", {**LEVELS, "closed": "protected"})
    more = {"rego": ["--rego", write_rego(tmp_path / "p.rego", REGO)], "readonly": ["--readonly"]}
    return ["-c", levels, *more.get(request.param, [])]


def listed(folder):
    for entry in os.scandir(folder):
        yield entry.path
        if entry.is_dir(follow_symlinks=False) and outcome(os.listdir, entry.path) == "allow":
            yield from listed(entry.path)


def test_check_agrees_with_a_mount(root, policy, mount):
    entries = report("check", "--all", *policy, root)["entries"][1:]
    view = mount(*policy, root)
    said = {f"{view}{each['path'].removeprefix(str(root))}": each for each in entries}
    assert set(listed(view)) == {path for path, each in said.items() if each["level"] != "hidden"}
    for path, each in said.items():
        level, refused = each["level"], each["refused"]
        read = {"file": opened, "folder": os.listdir, "symlink": os.readlink}[each["type"]]
        readable = level in ("normal", "read_only") and "read" not in refused
        expected = "allow" if readable else "missing" if level == "hidden" else "deny"
        assert outcome(read, path) == expected, each
    for path, each in said.items():
        changeable = each["level"] == "normal" and "--readonly" not in policy
        if each["type"] == "file":
            written = outcome(opened, path, os.O_WRONLY) == "allow"
            assert written == (changeable and "write" not in each["refused"]), each
        if each["type"] != "folder":
            deleted = outcome(os.unlink, path) == "allow"
            assert deleted == (changeable and "delete" not in each["refused"]), each


def test_explain_agrees_with_a_mount(root, policy, mount):
    view = mount(*policy, root)

    def rename(path):
        os.rename(path, path.with_name(f"new-{path.name}"))
        os.rename(path.with_name(f"new-{path.name}"), path)

    names = ["barred", "out", "hard", "binary.txt", "notes.txt", ".env", "vault/a", "closed/a"]
    names += ["vendor/a.js", "private/a", "src/a.lock"]
    for name in names if "--readonly" not in policy else [".env", "src/a.py"]:
        answers = report("explain", *policy, root / name, root)["operations"]
        said = {each["operation"]: each["verdict"] for each in answers}
        path = view / name
        met = {"stat": outcome(os.stat, path)}
        if met["stat"] == "allow" and path.stat().st_mtime == 0:
            met["stat"] = "redact"
        met["readFile"] = outcome(opened, path)
        met["writeFile"] = outcome(opened, path, os.O_WRONLY | os.O_CREAT)
        met["appendFile"] = outcome(opened, path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        met["rename"] = outcome(rename, path)
        met["rm"] = outcome(os.unlink, path)
        assert met == {operation: said[operation] for operation in met}, name
