"""Local policies on a mount."""

import os
import stat
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from policyfs.policy.rego.config import load_chain
from tests.policy.calls import append, content, names, outcome
from tests.policy.servers import chain
from tests.support import eventually, sh, write_rego, write_tree


def test_a_prefix_policy_simply_works(mount, root):
    write_tree(root, {"srv/a/file": "x", "srv/b/file": "x"})
    view = mount(root, rego=f'allow if startswith(input.path, "{root}/srv/a/")')
    assert sh("cd srv/a; mkdir d; cp file d/copy; cat d/copy; ls d", view) == "xcopy\n"
    assert content(view / "srv/b/file") == outcome(os.listdir, view / "srv") == "EACCES"
    found = (view / "srv").stat()
    assert (found.st_mode, found.st_mtime_ns) == ((root / "srv").stat().st_mode, 0)


@pytest.mark.parametrize(("usual", "after_comment"), [("\r\n", "\r\n"), ("\r", "\r"), ("\n", "\r")])
def test_a_comment_ends_at_any_line_ending(mount, root, tmp_path, usual, after_comment):
    text = f"package mcp.filesystem{usual}default allow := true{usual}# closed{after_comment}"
    text += f'allow := false if endswith(input.path, "/closed"){usual}'
    (tmp_path / "saved.rego").write_bytes(text.encode())
    view = mount(write_tree(root, {"open": "x", "closed": "x"}), "--rego", tmp_path / "saved.rego")
    assert (content(view / "open"), content(view / "closed")) == ("x", "EACCES")


@pytest.mark.parametrize("after", [" \f# more", "from a web page"])
def test_a_line_separator_that_hides_no_rule_is_accepted(mount, root, after):
    rego = f'allow if not contains(input.path, "\u2028") # pasted\u2028{after}\n'
    view = mount(write_tree(root, {"ab": "x", "a\u2028b": "x"}), rego=rego)
    assert (content(view / "ab"), content(view / "a\u2028b")) == ("x", "EACCES")


@pytest.mark.parametrize("listed_first", [False, True])
def test_a_denied_stat_shows_only_what_is_needed(mount, root, listed_first):
    write_tree(root, {"readable": "text", "useless": "text"})
    os.setxattr(root / "readable", "user.note", b"1")
    rego = """allow if input.operation == "readdir"
        allow if { input.operation == "readFile"; endswith(input.path, "/readable") }"""
    view = mount(root, rego=rego)
    if listed_first:
        assert [entry.is_file() for entry in os.scandir(view)] == [True, True]
    found = (view / "readable").stat()
    assert (found.st_mode, found.st_size) == ((root / "readable").stat().st_mode, 4)
    assert (found.st_atime_ns, found.st_mtime_ns, found.st_ctime_ns) == (0, 0, 0)
    assert content(view / "readable") == "text"
    assert outcome(os.listxattr, view / "readable") == "EACCES"
    assert outcome(os.getxattr, view / "readable", "user.note") == "EACCES"
    assert outcome(os.stat, view / "useless") == "EACCES"
    assert outcome(os.stat, view / "absent") == "ENOENT"  # the listing shows as much
    assert names(view) == ["readable", "useless"]
    assert outcome(os.stat, view / "useless") == "EACCES"


def test_absence_does_not_show_in_a_folder_that_cannot_be_listed(mount, root):
    write_tree(root, {"present": "text"})
    view = mount(root, rego='allow if input.path == "/elsewhere"')
    assert outcome(os.stat, view / "present") == outcome(os.stat, view / "absent") == "EACCES"


def test_a_drop_box_takes_files_and_shows_none(mount, root):
    view = mount(root, rego='allow if input.operation == "writeFile"')
    (view / "new").write_text("text")
    assert (content(view / "new"), content(root / "new")) == ("EACCES", "text")
    assert stat.S_ISREG((view / "new").stat().st_mode)


def test_a_move_that_is_all_a_policy_allows_works(mount, root):
    rego = f"""allow if {{
        input.operation == "rename"
        startswith(input.path, "{root}/inbox/")
        startswith(input.destination, "{root}/done/")
    }}
    allow if input.operation == "stat"
    """
    view = mount(write_tree(root, {"inbox/a": "x", "done/": ""}), rego=rego)
    os.rename(view / "inbox/a", view / "done/a")
    assert outcome(os.rename, view / "done/a", view / "inbox/a") == "EACCES"
    assert names(root / "done") == ["a"]


def test_only_utf8_opens_where_only_utf8_is_allowed(mount, root):
    write_tree(root, {"text": "é" * 200_000, "binary": b"a" * 300_000 + b"\xff", "cut": b"\xc3"})
    view = mount(root, rego='allow if input.encoding == "utf8"')
    assert content(view / "text") == "é" * 200_000
    assert content(view / "binary") == content(view / "cut") == "EACCES"
    (root / "text").write_bytes(b"\xff")
    assert content(view / "text") == "EACCES"


def test_only_true_allows_and_an_error_denies(mount, root, tmp_path):
    write_tree(root, dict.fromkeys(("true", "one", "text", "list", "undefined", "conflict"), "x"))
    (tmp_path / "values.rego").write_text("""package mcp.filesystem
        values := {"true": true, "one": 1, "text": "true", "list": [true], "conflict": true}
        allow := values[regex.replace(input.path, ".*/", "")]
        allow := false if endswith(input.path, "/conflict")
    """)
    view = mount(root, "--rego", tmp_path / "values.rego")
    assert [name for name in names(root) if content(view / name) != "EACCES"] == ["true"]


@pytest.mark.parametrize(("mode", "readable"), [("all", ["ab"]), ("any", ["a", "ab", "b"])])
def test_modes_combine_the_evaluators(mount, root, tmp_path, mode, readable):
    write_tree(root, dict.fromkeys(("a", "ab", "b", "c"), "x"))
    one = write_rego(tmp_path / "a.rego", f'allow if startswith(input.path, "{root}/a")')
    other = write_rego(tmp_path / "b.rego", 'mine if endswith(input.path, "b")')
    entry = {"url": other.as_uri(), "rule": "data.mcp.filesystem.mine"}
    view = mount(root, *chain(one, entry, mode=mode))
    assert [name for name in names(root) if content(view / name) == "x"] == readable


def test_a_folder_of_modules_is_one_policy(mount, root, tmp_path):
    modules = {
        "main.rego": """package mcp.filesystem
            import data.lib.paths as p
            allow if p.is_open(input.path)""",
        "lib/paths.rego": 'package lib.paths\nis_open(path) if endswith(path, "/open")',
        "README.md": "not Rego",
    }
    write_tree(root, {"open": "x", "closed": "x"})
    view = mount(root, "--rego", write_tree(tmp_path / "modules", modules))
    assert (content(view / "open"), content(view / "closed")) == ("x", "EACCES")


def test_a_moved_file_is_judged_by_its_new_path(mount, root):
    rego = """allow if input.operation in {"rename", "stat"}
        allow if not contains(input.path, "/sealed")"""
    view = mount(write_tree(root, {"folder/a": "x", "b": "x"}), rego=rego)
    assert content(view / "folder/a") == content(view / "b") == "x"
    os.rename(view / "folder", view / "sealed")
    os.rename(view / "b", view / "sealed-b")
    assert content(view / "sealed/a") == content(view / "sealed-b") == "EACCES"


def test_an_answer_that_depends_on_the_clock_is_never_reused(mount, root):
    write_tree(root, {"a": "x"})
    # The policy flips every quarter of a second, so no start-up delay can spoil the test.
    view = mount(root, rego="allow if floor(time.now_ns() / 250000000) % 2 == 0")

    def within_one_phase(call, phase):
        start = time.time_ns() // 250_000_000
        result = outcome(call, view / "a")
        return start % 2 == phase and time.time_ns() // 250_000_000 == start and result

    for call in (os.stat, Path.read_text, append):
        assert eventually(lambda call=call: within_one_phase(call, 0)) == "ok"
        assert eventually(lambda call=call: within_one_phase(call, 1)) == "EACCES"


def test_a_random_answer_is_never_reused(mount, root):
    rego = 'allow if input.operation == "stat"\nallow if rand.intn("coin", 2) == 0'
    view = mount(write_tree(root, {"a": b"\xff"}), rego=rego)
    results = [outcome((view / "a").read_bytes) for _ in range(100)]
    assert "EACCES" in results[results.index("ok") :]


def test_a_file_that_may_be_listed_is_not_thereby_readable(root, mount):
    write_tree(root, {"f": "text"})
    view = mount(root, rego='allow if input.operation in {"stat", "readdir"}')
    assert [path.stat().st_size for path in view.iterdir()] == [4]
    assert content(view / "f") == "EACCES"


def test_any_thread_can_ask(tmp_path):
    local = load_chain(
        None, [str(write_rego(tmp_path / "p.rego", 'allow if input.path == "/a"'))], {}
    )
    with ThreadPoolExecutor(2) as pool:
        refusals = pool.map(local.refusal, ["stat"] * 2, ["/a", "/b"])
        assert [each and each.failed for each in refusals] == [None, False]
