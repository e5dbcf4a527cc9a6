import json
import os

from tests.owner.helpers import HOSTILE_NAMES, commit_all, output, report
from tests.plain_user import as_plain_user
from tests.support import policyfs, snapshot, write_tree

KEY = "-----BEGIN OPENSSH " + "PRIVATE KEY-----\nnot a real one\n"
TEXT = '{"password": "hunter2hunter2"}'
SECRETS = [
    "config/secrets.yml",
    "config/Secrets.JSON.bak",
    "infra/prod.tfvars",
    "secrets/db.txt",
    "android/release.jks",
    "src/secrets/api_key.txt",
]
RUN_CODE = [".github/workflows/ci.yml", ".vscode/tasks.json", "web/.claude/settings.json", ".envrc"]
ORDINARY = [
    "src/secrets/store.py",
    "src/secrets.py",
    "src/token/lexer.go",
    "config/secrets.example.yml",
    "docs/passwords.md",
    ".github/CODEOWNERS",
    "node_modules/x/.vscode/tasks.json",
    "node_modules/x/prod.env",
]


def levels_in(root):
    found = report("check", "--all", root)
    return {os.path.relpath(each["path"], root): each["level"] for each in found["entries"]}, found


def test_guards_likely_secrets_and_configs_that_run_code_and_nothing_else(root):
    write_tree(root, dict.fromkeys(SECRETS + RUN_CODE + ORDINARY, TEXT) | {"ops/deploy": KEY})
    before = snapshot(root)
    printed = output("init", cwd=root)
    assert snapshot(root).items() >= before.items()
    assert "not a real one" not in printed and "holds a key or token" in printed
    levels, found = levels_in(root)
    guarded = {levels.get(name, levels["secrets"]) for name in [*SECRETS, "ops/deploy"]}
    assert guarded == {"redacted", "protected"}
    assert {levels[name] for name in RUN_CODE} == {"read_only"}
    assert {levels[name] for name in ORDINARY} == {"normal"}
    assert found["unmatched_rules"] == []


def test_any_name_gets_a_rule_that_loads_and_covers_it(root):
    folders = [*HOSTILE_NAMES, "$a{b}", "a\\b", "C:", "~", " lead", "**", "ünï", "a #b"]
    write_tree(root, {f"{folder}/secrets.yml": TEXT for folder in folders})
    assert "\x1b" not in output("init", root)
    levels, _ = levels_in(root)
    assert {levels[f"{folder}/secrets.yml"] for folder in folders} == {"redacted"}


def test_the_target_of_a_linked_secret_is_covered(root):
    write_tree(root, {"store/real": TEXT})
    (root / "secrets.yml").symlink_to("store/real")
    output("init", root)
    assert levels_in(root)[0]["store/real"] in ("redacted", "protected")


def test_an_empty_project_gets_a_valid_file_and_absent_guards_what_is_not_there(root, tmp_path):
    assert report("init", root)["rules"] == []
    assert json.loads((root / "policyfs.json").read_text()) == {
        "version": 2,
        "redact": True,
        "rules": [],
    }
    output("init", "--absent", "-o", tmp_path / "more.json", root)
    found = report("explain", "-c", tmp_path / "more.json", ".vscode/tasks.json", cwd=root)
    assert found["level"] == "read_only"


def test_never_overwrites_a_file_or_writes_through_a_link(root, tmp_path):
    write_tree(root, {"policyfs.json": "mine"})
    (root / "dangling").symlink_to(tmp_path / "target")
    before = snapshot(tmp_path)
    for more in ([], ["-o", "dangling"]):
        done = policyfs("init", *more, cwd=root)
        assert done.returncode == 2 and "exists already" in done.stderr
    assert snapshot(tmp_path) == before


def test_takes_over_the_secrets_of_other_tools_and_leaves_their_clutter(root):
    cursor = """node_modules/ dist/ *.log package-lock.json packages/ *.png README.md .git
        .env* !.envrc.shared *.[pP]8 exports/ *token* local.properties""".replace(" ", "\n")
    denials = ["Read(./vault/**)", "Read(**/*.{sqlite,kdbx})", "Read(./node_modules/**)"]
    denials += [
        "Edit(/deploy/prod/**)",
        "Edit(*)",
        "Read(~/.ssh/**)",
        "Bash(rm:*)",
        "Write(dist/**)",
    ]
    secrets = ["exports/customers.csv", "web/notes/a.txt", ".envrc", "a.P8", "vault/db", "b.sqlite"]
    secrets += ["ci_token.txt", "local.properties", "keys/deploy"]
    needed = ["node_modules/a/token.js", "dist/tokenizer.js", "src/tokenizer.ts", "packages/a.ts"]
    needed += [
        "package-lock.json",
        "logo.png",
        "README.md",
        "a.log",
        ".env.example",
        "keys/make.py",
    ]
    needed += [".envrc.shared", "notes/a.txt"]
    write_tree(root, dict.fromkeys(secrets, "password=hunter2hunter2\n"))
    write_tree(root, dict.fromkeys([*needed, "deploy/prod/a.yml"], "PORT=80\n"))
    settings = json.dumps({"permissions": {"deny": denials}})
    files = {".cursorignore": cursor, ".claude/settings.json": settings}
    write_tree(root, files | {"web/.aiexclude": "# Confidential\nnotes/\n", ".aiignore": "keys/"})
    printed = output("init", cwd=root)
    levels, _ = levels_in(root)
    assert {name: levels[name] for name in needed} == dict.fromkeys(needed, "normal")
    assert levels["deploy/prod/a.yml"] == "read_only"
    assert "node_modules, dist" in printed
    done = policyfs("run", "--no-network", "--", "sh", "-c", "grep -rs hunter2; echo ran", cwd=root)
    assert done.stdout == "ran\n" and "not trusted" not in done.stderr


def test_the_printed_commands_work_for_a_plain_user_and_keep_git(root):
    project = write_tree(root / "-my app's", {".github/workflows/ci.yml": "x"})
    commit_all(project)
    write_tree(project, {"secrets/db.txt": "hunter2"})
    script = """set -e
        policyfs init ./-my* | grep '^  policyfs ' > next
        eval "$(head -1 next)"
        echo 'cd ./-my* 2>/dev/null; git log --format=%s; cat secrets/db.txt; ls' |
            eval "$(tail -1 next)" > inside"""
    done = as_plain_user(script, root)
    assert done.returncode == 0, done.stderr
    assert (root / "inside").read_text() == "change\npolicyfs.json\nsecrets\n"


def test_a_linked_ignore_file_brings_no_secret_into_the_project_file(root):
    secret = "api_secret = hunter2\n"
    write_tree(
        root, {"../.aiignore": secret, "secrets/db": secret, ".gitignore": "passwords.txt\n"}
    )
    links = {".cursorignore": "../.aiignore", ".aiexclude": "secrets/db", ".aiignore": ".gitignore"}
    for name, target in links.items():
        (root / name).symlink_to(target)
    done = policyfs("init", root)
    written = (root / "policyfs.json").read_text()
    assert "hunter2" not in written + done.stdout and "passwords.txt" in written
    assert done.stderr.count("was not read") == 2
