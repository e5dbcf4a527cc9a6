"""On a mount, a built-in secret name raises the question and the content answers it."""

import json
import os

from tests.plain_user import as_plain_user
from tests.policy.calls import append, content, exchange, level, names, outcome
from tests.secrets.canaries import CERTIFICATE, PRIVATE_KEY
from tests.support import eventually, policyfs, sh, snapshot, write_tree

KEY = PRIVATE_KEY.replace("@@", "TUlJS2V5")
SECRET = "PORT=3000\nPASSWORD=hunter2\n"
MASKED = f"PORT=3000\nPASSWORD={'redacted' * 4}\n"

# For each path: its content, its level, and its level with --redact.
COMMITTED = {
    ".npmrc": ("ignore-scripts=true\n", "normal", "normal"),
    ".env.local": ("PORT=3000\n", "normal", "normal"),
    "ca.pem": (CERTIFICATE, "normal", "normal"),
    "empty.p12": ("", "normal", "normal"),
    "tests/tls.key": (KEY, "normal", "normal"),
    "tests/.aws/credentials": ("[a]\nkey = abc\n", "normal", "normal"),
    "tests/.env": (f"A=ghp_{'a1B2' * 9}\n", "hidden", "redacted"),
    "tests/changed.key": (KEY, "hidden", "redacted"),
    "app/.npmrc": ("ignore-scripts=true\n_authToken=abc\n", "redacted", "redacted"),
    ".env": (SECRET, "hidden", "redacted"),
    "tls.key": (KEY, "hidden", "redacted"),
    ".aws/credentials": ("[a]\nkey = abc\n", "hidden", "redacted"),
    ".aws/config": ("[a]\nretries = 1\n", "hidden", "read_only"),
    ".netrc": ("machine a password b\n", "hidden", "protected"),
    "huge.env": ("A=1\n" * 300_000, "hidden", "protected"),
}


def test_each_file_has_the_level_that_its_content_gives(mount, root, commit):
    write_tree(root, {path: text for path, (text, _, _) in COMMITTED.items()})
    commit()
    write_tree(root, {"tests/changed.key": KEY + "\n", "tests/new.key": KEY})
    for column, options in ((1, ()), (2, ("--redact",))):
        view = mount(root, "--git", "hidden", *options)
        expected = {path: row[column] for path, row in COMMITTED.items()}
        expected["tests/new.key"] = expected["tls.key"]
        assert {path: level(view / path) for path in expected} == expected
        listed = sh("find . -type f -printf '%P\\n'", view).split()
        assert sorted(listed) == sorted(path for path in expected if expected[path] != "hidden")
        for path in (path for path in expected if expected[path] == "normal"):
            assert content(view / path) == COMMITTED[path][0]
        assert content(view / "app/.npmrc") == "ignore-scripts=true\n"
    commit()
    assert content(view / "tests/new.key") == KEY


def test_a_project_inside_a_folder_of_examples_is_no_example(mount, root, commit):
    commit(write_tree(root / "examples/app", {".env": SECRET}))
    assert content(mount(root) / "examples/app/.env") == "ENOENT"


def test_a_redacted_file_shows_the_mask_and_cannot_be_changed(mount, root):
    view = mount(write_tree(root, {".env": SECRET, ".aws/credentials": "a=b", "b": ""}), "--redact")
    before, path = snapshot(root), view / ".env"
    assert (content(path), path.stat().st_size) == (MASKED, len(MASKED))
    attempts = [(append, path), (os.truncate, path, 0), (os.chmod, path, 0o600), (os.remove, path)]
    attempts += [(os.rename, path, view / "c"), (os.rename, view / "b", path)]
    attempts += [(os.link, path, view / "c"), (os.symlink, ".env", view / "c")]
    attempts += [(append, view / ".aws/config"), (os.rename, view / ".aws", view / "c")]
    assert [outcome(*attempt) for attempt in attempts] == ["EACCES"] * len(attempts)
    assert snapshot(root) == before
    with open(path) as old:
        append(root / ".env", "DEBUG=true\n")
        assert (content(path), old.read()) == (MASKED + "DEBUG=true\n", MASKED)


def test_the_owners_rules_go_by_name_and_the_chain_sees_a_read(mount, root, tmp_path):
    files = {
        "conf/a.yml": "a: b # c\n",
        "conf/plain.json": "{}",
        "conf/b.txt": "x",
        "conf/c.ini": "",
    }
    write_tree(root, files | {"ca.pem": CERTIFICATE, ".env": SECRET})
    os.link(root / "conf/a.yml", root / "copy")
    rules = [{"pattern": each, "level": "redacted"} for each in ("conf", ".env")]
    rules.append({"pattern": "ca.pem", "level": "hidden"})
    (tmp_path / "levels.json").write_text(json.dumps({"version": 2, "rules": rules}))
    allow = 'allow if input.operation != "readFile"\nallow if not endswith(input.path, "ini")'
    view = mount(root, "-c", tmp_path / "levels.json", rego=allow)
    assert [content(view / path) for path in files] == ["a: redacted\n", "{}\n", "EACCES", "EACCES"]
    assert (names(view), content(view / "copy")) == (["conf", "copy"], "EACCES")
    assert outcome(append, view / "conf/new.json") == "EACCES"


def test_what_is_written_through_a_mount_stays_ordinary_until_the_host_changes_it(mount, root):
    view = mount(write_tree(root, {".env.example": SECRET, ".env.local": "PORT=1\n"}))
    script = """cp .env.example .env; echo B=c >> .env; echo B=c >> .env.local
        sed -i s/hunter2/hunter3/ .env; chmod 600 .env; cp .env .env.bak; truncate -s 25 .env.bak
        mkdir .aws; echo 'a = b' > .aws/credentials; mkdir t; echo x > t/config; mv t .kube
        mkdir a; echo x > a/tls.key; mv a b; echo y > draft; mv draft b/tls.key
        seq 300000 > big.p12; seq 300000 > draft; mv draft big.pfx; : > .netrc; rm .netrc"""
    sh(script, view)
    paths = sh("find . -type f", root).split()
    assert len(paths) == 9
    assert content(root / ".env") == "PORT=3000\nPASSWORD=hunter3\nB=c\n"
    later = mount(root)
    for path in paths:
        assert content(view / path) == content(later / path) == content(root / path), path

    changed = [".env", ".aws/credentials", "big.p12"]
    for path in changed:
        with open(root / path, "r+") as file:
            file.write("Z")
    assert [content(each / path) for each in (view, later) for path in changed] == ["ENOENT"] * 6
    eventually(lambda: ".aws" not in names(view))


def test_a_plain_user_can_close_and_reopen_a_file_of_the_run(root):
    inside = "echo x > a.key; chmod 0 a.key; chmod 600 a.key; cat a.key; ls"
    script = f"echo y > b.key; chmod 0 b.key; policyfs run --no-network -- sh -c '{inside}'"
    assert as_plain_user(script, root).stdout == "x\na.key\n"


def test_a_record_of_version_1_opens(mount, root, own_state):
    inode = (write_tree(root, {".env": "A=b\n"}) / ".env").stat().st_ino
    record = "76ae2780429be5b117fb072f55f5cb299a49e3334814d1971f8f049d8f523482"
    write_tree(own_state, {f"policyfs/written/1/{inode}-4": record})
    assert content(mount(root) / ".env") == "A=b\n"


def test_a_secret_cannot_be_replaced_and_a_secret_name_is_never_a_link(mount, root):
    write_tree(root, {".env": SECRET, ".ssh/id_rsa": KEY, "ca.pem": CERTIFICATE, "d/": "", "a": ""})
    sh("touch b; ln b c; ln -s a link; ln -s ../a d/link", root)
    view, before = mount(root), snapshot(root)
    attempts = [
        (append, ".env"),
        (os.rename, "a", ".env"),
        (os.mkdir, ".ssh"),
        (os.mkfifo, "a.key"),
    ]
    attempts += [(os.rename, source, "a.key") for source in ("b", "link", "d")]
    attempts += [(os.link, "a", "a.key"), (os.link, "ca.pem", "e"), (exchange, "ca.pem", "link")]
    attempts += [(os.symlink, "a", "a.key"), (os.symlink, "a.key", "e")]
    found = [outcome(call, *(view / name for name in paths)) for call, *paths in attempts]
    assert found == ["EACCES"] * len(attempts)
    assert snapshot(root) == before


def test_the_hosts_links_have_the_level_of_the_content(mount, root, tmp_path):
    write_tree(root, {"env/prod": SECRET, "env/dev": "PORT=1\n", "two.pem": CERTIFICATE})
    write_tree(tmp_path, {"outside": SECRET})
    sh("ln -s env/prod .env; ln -s env/dev .env.dev; ln -s ../outside .env.x; ln two.pem b", root)
    view = mount(root, "--outside-symlinks")
    assert (names(view), content(view / ".env.dev")) == ([".env.dev", "env"], "PORT=1\n")
    view = mount(root, "--redact")
    assert content(view / ".env") == content(view / "env/prod") == MASKED


def test_check_and_explain_give_each_files_reason(root):
    write_tree(root, {".env": SECRET, ".npmrc": "_auth=a\n", "ca.pem": CERTIFICATE, "a": ""})
    assert policyfs("check", root).stdout.splitlines()[1:5] == [
        "├── .env  hidden  built-in secret rule: .env (holds values to mask)",
        "├── .npmrc  redacted  built-in secret rule: .npmrc (holds a credential)",
        "├── a",
        "└── ca.pem  normal  built-in secret rule: *.pem (nothing to mask)",
    ]
    entries = json.loads(policyfs("check", "--json", root).stdout)["entries"]
    assert [each["reason"] for each in entries][-1] == "nothing to mask"
    found = json.loads(policyfs("explain", "--json", "--redact", ".env", cwd=root).stdout)
    verdicts = {each["operation"]: each["verdict"] for each in found["operations"]}
    assert (found["level"], found["reason"]) == ("redacted", "holds values to mask")
    assert (verdicts["readFile"], verdicts["writeFile"]) == ("redact", "deny")
