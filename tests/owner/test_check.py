import json
import os
import re
import socket
import subprocess

import pytest

from policyfs.owner.refusals import BATCH
from tests.owner.helpers import HOSTILE_NAMES, commit_all, on_terminal, output, report
from tests.plain_user import as_plain_user
from tests.support import POLICYFS, policyfs, sh, snapshot, write_levels, write_rego, write_tree


@pytest.fixture
def levels(tmp_path):
    return lambda rules: ("-c", write_levels(tmp_path / "levels.json", rules))


def test_draws_the_tree_with_untouched_folders_collapsed(root, levels):
    files = ["src/a.py", "src/deep/b.py", "config/prod.yml", "config/dev.txt", "vault/x/y", ".env"]
    write_tree(root, dict.fromkeys([*files, "vendor/lib/c.js"], "A=b"))
    rules = {"config/*.yml": "protected", "vault": "hidden", "vendor": "read_only"}
    before = snapshot(root)
    assert output("check", *levels(rules), root).splitlines() == [
        f"{root}/",
        "├── config/",
        "│   ├── dev.txt",
        "│   └── prod.yml  protected  rule 1: config/*.yml",
        "├── src/ (2 files)",
        "├── vault/ (1 file)  hidden  rule 2: vault",
        "├── vendor/ (1 file)  read_only  rule 3: vendor",
        "└── .env  hidden  built-in secret rule: .env (holds values to mask)",
        "",
        "normal     3 files  4 folders",
        "read_only  1 file   2 folders",
        "redacted   0 files  0 folders",
        "protected  1 file   0 folders",
        "hidden     2 files  2 folders",
    ]
    assert snapshot(root) == before


def test_a_restricted_file_is_never_lost_among_many(root):
    write_tree(root, {f"f{n:03}": "" for n in range(100)} | {"z.pem": "x"})
    drawn = output("check", root)
    assert "… 80 more files" in drawn and "z.pem  hidden" in drawn and "f099" not in drawn
    assert "f099" in output("check", "--all", root)


def test_names_only_the_rules_that_match_nothing(root, levels):
    write_tree(root, {"vault/inner.txt": "", "a.log": "", "kept.tmp": ""})
    rules = [
        {"pattern": "vault", "level": "hidden"},
        {"pattern": "vault/inner.txt", "level": "read_only"},
        {"pattern": "secerts", "level": "hidden"},
        {"pattern": root.parent.name, "level": "read_only"},
        {"pattern": "*.tmp", "level": "hidden", "except": ["kept.tmp"]},
        {"pattern": "*.log", "level": "normal"},
    ]
    unmatched = report("check", *levels(rules), root)["unmatched_rules"]
    assert [each["pattern"] for each in unmatched] == ["secerts", "*.tmp"]
    assert "match nothing\n  rule 3: secerts" in output("check", *levels(rules), root)


def test_names_aliases_of_restricted_files(root):
    write_tree(root, {".ssh/config": "", "plain": ""})
    os.link(root / ".ssh/config", root / "hard")
    os.link(root / "plain", root / "harmless")
    (root / "soft").symlink_to(".ssh/config")
    aliases = report("check", root)["aliases"]
    assert [(each["path"], each["level"]) for each in aliases] == [
        (f"{root}/hard", "hidden"),
        (f"{root}/soft", "hidden"),
    ]
    assert f"same file as {root}/.ssh/config" in output("check", root).partition("Aliases")[2]


@pytest.mark.parametrize("git", ["hidden", "safe", "visible"])
def test_names_secrets_that_only_git_history_still_holds(root, git):
    inner = write_tree(root / "lib", {"deploy/old.pem": "key", "a.py": ""})
    commit_all(inner)
    (inner / "deploy/old.pem").unlink()
    commit_all(inner)
    commit_all(write_tree(root / "clean", {"a.py": ""}))
    assert report("check", "--git", git, root)["history"] == {
        str(inner): [f"{inner}/deploy/old.pem"]
    }
    text = output("check", "--git", git, ".", cwd=root)
    assert "\n  lib/deploy/old.pem\n" in text.partition("git history")[2]


def test_a_repository_that_cannot_be_inspected_is_named_and_the_rest_is_drawn(root):
    commit_all(write_tree(root, {"a": ""}))
    (root / ".git/index").write_text("damaged")
    found = report("check", "--git", "visible", root)
    assert found["files"]["normal"] and "cannot be inspected" in found["notices"][0]


def test_says_that_run_would_show_git_where_a_mount_would_not(root, levels):
    sh("git init -q", root)
    given, said = levels({}), "--git hidden"
    (notice,) = report("check", *given, root)["notices"]
    assert said in notice and "--git safe" in notice
    assert policyfs("explain", *given, ".git", cwd=root).stderr == f"policyfs: {notice}\n"
    for options in ((), (*given, "--git", "safe"), (*given, "--git", "hidden")):
        assert report("check", *options, root)["notices"] == []


def test_shows_what_the_chain_denies(root, tmp_path):
    write_tree(root, {"docs/a.md": "", "src/a.py": "", "src/b.lock": ""})
    rego = write_rego(
        tmp_path / "team.rego",
        "allow if not denied\n"
        'denied if { endswith(input.path, ".lock"); input.operation in {"writeFile", "rm"} }',
    )
    drawn = output("check", "--rego", rego, root)
    assert f"b.lock  no write, delete  denied by {rego}" in drawn
    assert "docs/ (1 file)\n" in drawn
    assert report("check", "--rego", rego, root)["refused"] == {"write": 1, "delete": 1}


def test_each_file_keeps_its_own_verdict_when_several_cores_judge(root, tmp_path):
    names = [f"f{n}" for n in range(2 * BATCH + 7)]
    write_tree(root, dict.fromkeys(names, ""))
    rego = write_rego(tmp_path / "p.rego", 'allow if not endswith(input.path, "7")')
    entries = report("check", "--rego", rego, root)["entries"]
    refused = {each["path"] for each in entries if each["refused"]}
    assert refused == {f"{root}/{name}" for name in names if name.endswith("7")}


def test_a_chain_that_cannot_answer_exits_2(root):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        chain = json.dumps({"filesystem": {"policies": [{"url": url}]}})
        done = policyfs("check", "--policies-json", chain, root)
    assert (done.returncode, done.stdout) == (2, "") and url in done.stderr


@pytest.mark.parametrize("command", [["check"], ["explain", "a"]])
@pytest.mark.parametrize(
    ("option", "text", "cause"),
    [
        ("-c", "{", "not valid JSON"),
        ("-c", '{"version":1,"rules":[{"pattern":"/a","level":"hidden"}]}', "rule 1"),
        ("--rego", "package mcp.filesystem\nallow if {", "policy.rego"),
    ],
)
def test_an_invalid_policy_exits_2_with_one_line(root, tmp_path, command, option, text, cause):
    (tmp_path / "policy.rego").write_text(text)
    done = policyfs(*command, option, tmp_path / "policy.rego", root)
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr and done.stderr.count("\n") == 1


def test_names_stay_text_and_only_a_terminal_gets_colour(root):
    write_tree(root, {f"{name}.pem": "" for name in HOSTILE_NAMES})
    piped, coloured = output("check", root), on_terminal("check", root)
    for shown in ["[red]x[", "[link=a]b", ":smile:", r"e\x1b[2J", r"line\nbreak", r"b\xff"]:
        assert f"{shown}.pem" in piped
    assert "\x1b" not in piped and "\u202e" not in piped
    assert "\x1b[31mhidden" in coloured
    assert re.sub(r"\x1b\[[0-9;]*m", "", coloured).replace("\r\n", "\n").endswith(piped)
    paths = {each["path"] for each in report("check", root)["entries"]}
    assert paths >= {f"{root}/{name}.pem" for name in HOSTILE_NAMES}


def test_nested_roots_are_counted_once_and_mounts_are_not_entered(root, tmp_path, mount):
    write_tree(root, {"sub/a": ""})
    other = write_tree(tmp_path / "other", {"b": ""})
    mount(other, at=root / "view")
    found = report("check", root, root / "sub", other)
    assert found["roots"] == [str(root), str(other)]
    assert found["files"] == {
        "normal": 2,
        "read_only": 0,
        "redacted": 0,
        "protected": 0,
        "hidden": 0,
    }


def test_a_very_deep_tree_is_drawn(root):
    deep = "d/" * 1100
    try:
        sh(f"mkdir -p {deep} && echo A=b >{deep}.env", root)
        assert ".env  hidden" in output("check", root)
    finally:
        sh("rm -r d", root)


def test_a_folder_that_cannot_be_read_is_named(root):
    write_tree(root, {"closed/a": "", "unsearchable/b": "", "open/c": ""})
    script = "chmod 0 closed; chmod 444 unsearchable; policyfs check --json .; chmod 755 *"
    done = as_plain_user(script, root)
    assert set(json.loads(done.stdout)["unreadable"]) == {f"{root}/closed", f"{root}/unsearchable"}


def test_a_closed_pipe_ends_it_quietly(root):
    write_tree(root, {f"{n:0200}": "" for n in range(1000)})
    command = [POLICYFS, "check", "--all", root]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as job:
        job.stdout.close()
        assert (job.stderr.read(), job.wait()) == (b"", 141)


def test_a_long_walk_shows_progress_only_on_a_terminal(root, tmp_path):
    write_tree(root, {f"f{n}": "" for n in range(300)})
    for_each_path = "allow if count([n | some n in numbers.range(count(input.path), 15000)])"
    slow = write_rego(tmp_path / "slow.rego", for_each_path)
    assert " of 300 files judged" in on_terminal("check", "--rego", slow, root)
    assert policyfs("check", "--rego", slow, root).stderr == ""


def test_the_current_folder_is_the_default_root(root):
    (root / "id_rsa").write_text("not a key that can be shown")
    assert output("check", cwd=root) == output("check", ".", cwd=root)
    assert "id_rsa" in output("check", cwd=root)
