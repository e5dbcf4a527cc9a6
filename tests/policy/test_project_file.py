"""policyfs.json loads without -c, tightens always, and loosens only once it is trusted."""

import json
import os
import shutil
from pathlib import Path

import pytest

from policyfs.client import Launch
from policyfs.policy.trust import is_trusted
from tests.plain_user import as_plain_user
from tests.policy.calls import append, content, level, names, outcome
from tests.support import policyfs, sh, write_levels, write_rego, write_tree

# Never edit these: such files must always load.
VERSION_2 = Path(__file__).with_name("version-2.json")
TRUST_RECORD = Path(__file__).with_name("trust-version-1.json")
TRUST_RECORD_NAME = "13b6d845c24310567fa125edc7065731cc51e6d4ae5c78ddc19a18bb6580ba9d.json"
SECRET = "API_KEY=hunter2hunter2\n"


def write_project(folder, rules=None, **keys):
    listed = [{"pattern": pattern, "level": each} for pattern, each in (rules or {}).items()]
    return write_tree(folder, {"policyfs.json": json.dumps({"version": 2, "rules": listed} | keys)})


def explained(path, *options, cwd):
    done = policyfs("explain", "--json", path, *options, cwd=cwd)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["level"]


def test_every_file_on_the_way_applies_from_its_own_folder(mount, tmp_path):
    project = write_project(tmp_path / "build/app", {"web/a": "hidden", "build": "hidden"})
    files = dict.fromkeys(("a", "b", "web/a", "deep/build", "deep/b", ".git/HEAD"), "x")
    root = write_tree(write_project(project / "web", {"./b": "hidden"}), files)
    view = mount(root)
    assert [name for name in files if content(view / name) == "x"] == [
        "web/a",
        "deep/b",
        ".git/HEAD",
    ]
    assert explained("a", cwd=root) == "hidden"
    write_project(project, {"web/a": "hidden"})
    assert explained("web/a", "-c", "policyfs.json", "web", cwd=project) == "hidden"
    write_project(project, {"build": "hidden"})
    other = write_tree(tmp_path / "other", {"build": "x"})
    assert content(mount(root, other) / "other/build") == "x"


def test_the_project_file_of_a_clients_root_applies(root, tmp_path):
    write_project(write_tree(root / "sub", {"a": "", "b": ""}), {"a": "hidden"})
    with Launch({"roots": [str(root / "sub")], "anchors": [str(root)]}, "test").wait() as client:
        assert names(client.top) == ["b", "policyfs.json"]


def test_it_cannot_be_made_or_changed_through_a_mount(mount, root):
    write_tree(root, {"a": "x", "sub/": "", "node_modules/x/": "", ".aiexclude": "none"})
    write_rego(root / "policy.rego", "allow := true")
    write_project(root, rego=["policy.rego"], ignore_files=[".aiexclude"])
    view = mount(root)
    append(view / "node_modules/x/policyfs.json")
    attempts = {
        "change": outcome(append, view / "policyfs.json"),
        "remove": outcome(os.unlink, view / "policyfs.json"),
        "replace": outcome(os.rename, view / "a", view / "policyfs.json"),
        "second name": outcome(os.link, view / "policyfs.json", view / "b"),
        "create": outcome(append, view / "sub/policyfs.json"),
        "link": outcome(os.symlink, "../a", view / "sub/policyfs.json"),
        "bring along": outcome(os.rename, view / "node_modules/x", view / "x"),
        "its rego": outcome(append, view / "policy.rego"),
        "its ignore file": outcome(append, view / ".aiexclude"),
    }
    assert attempts == dict.fromkeys(attempts, "EACCES")
    assert content(view / "policyfs.json") == content(root / "policyfs.json")


def test_the_stored_version_2_tightens_at_once_and_loosens_when_trusted(root):
    files = ["app/secrets/db.txt", "app/fixtures/.env", "app/.env", "app/notes", "app/denied"]
    write_tree(root, dict.fromkeys([*files, "app/config/prod.yml"], "password: hunter2hunter2\n"))
    write_tree(root, {"app/.env": SECRET, "app/fixtures/.env": SECRET, "docs/a": "", "out/": ""})
    write_tree(root, {"app/.aiexclude": "notes\n", "app/config/dev.yml": "a: b\n"})
    write_rego(root / "app/policy.rego", 'allow if not endswith(input.path, "/denied")')
    shutil.copy(VERSION_2, root / "app/policyfs.json")
    probe = """grep -rls hunter2 . | tr '\\n' ' '; echo token=$DEPLOY_TOKEN
        ls ../docs/a; touch ../out/b; ls ../out/b"""
    script = """cd app; try() { policyfs run --no-network -- sh -c "$PROBE"; echo; }
        try; policyfs trust >&2; try; echo >> policyfs.json; try
        policyfs trust >&2; policyfs trust --revoke >&2; try"""
    done = as_plain_user(script, root, env={"PROBE": probe, "DEPLOY_TOKEN": "abc123abc123"})
    trusted = "./fixtures/.env token=abc123abc123\n../docs/a\n../out/b"
    assert done.stdout.split("\n\n") == ["token=", trusted, "token=", "token=", ""], done.stderr
    assert done.stderr.count("is not trusted, so its redact, not_secret, env, ports, read") == 3


def test_given_with_c_it_needs_no_trust_and_trust_does_not_travel(root, tmp_path):
    write_project(write_tree(root, {".env": SECRET}), not_secret=[".env"])
    assert explained(".env", "-c", "policyfs.json", cwd=root) == "normal"
    assert json.loads(policyfs("trust", "--json", root).stdout)["grants"] == {
        "not_secret": [".env"]
    }
    copy = shutil.copytree(root, tmp_path / "copy")
    assert explained(".env", cwd=root) == "normal"
    assert explained(".env", cwd=copy) == explained(".env", copy, root, cwd=copy) == "hidden"


def test_the_stored_trust_record_still_counts(own_state):
    write_tree(own_state, {f"policyfs/trust/{TRUST_RECORD_NAME}": TRUST_RECORD.read_bytes()})
    assert is_trusted("/srv/app/policyfs.json", VERSION_2.read_text())
    assert not is_trusted("/srv/app/policyfs.json", VERSION_2.read_text() + " ")


def test_its_rego_denies_even_where_the_owners_chain_needs_only_one_allow(mount, root, tmp_path):
    write_rego(root / "own.rego", 'allow if not endswith(input.path, "/a")')
    write_project(write_tree(root, {"a": "x", "b": "x"}), rego=["own.rego"])
    url = f"file://{write_rego(tmp_path / 'all.rego', 'allow := true')}"
    chain = json.dumps({"filesystem": {"mode": "any", "policies": [{"url": url}]}})
    view = mount(root, "--policies-json", chain)
    assert [content(view / name) for name in "ab"] == ["EACCES", "x"]


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        ("{", "is not valid JSON"),
        ({"version": 1, "rules": [], "redact": True}, 'needs "version": 2'),
        ({"version": 1, "rules": [{"pattern": "a", "level": "redacted"}]}, 'needs "version": 2'),
        ({"version": 3}, "version 3 is not supported"),
        ({"version": 2, "redact": "yes"}, "true or false"),
        ({"version": 2, "ports": [0]}, "1 to 65535"),
        ({"version": 2, "env": ["A=b"]}, "only the names"),
        ({"version": 2, "write": [""]}, "write: the path"),
        ({"version": 2, "allow_hosts": ["http://a/b"]}, "allow_hosts"),
        ({"version": 2, "ignore_files": ["absent"]}, "absent: No such file"),
        ({"version": 2, "ignore_files": ["../outside"]}, "must be in the project"),
        ({"version": 2, "rego": ["linked"]}, "not be a symlink"),
        ({"version": 2, "ignore_files": ["./.env"]}, "the name of a secret"),
    ],
)
def test_an_invalid_file_exits_2_and_runs_nothing(root, document, cause):
    text = document if isinstance(document, str) else json.dumps(document)
    write_tree(root, {"policyfs.json": text, "linked/": "", ".env": SECRET})
    (root / "linked/a.rego").symlink_to(write_rego(root.parent / "outside", "allow := true"))
    done = policyfs("run", "--no-network", "--", "echo", "ran", cwd=root)
    assert (done.returncode, done.stdout) == (2, "")
    (line,) = done.stderr.splitlines()
    assert cause in line


def test_a_pipe_in_its_place_does_not_hang_the_start(root):
    os.mkfifo(root / "policyfs.json")
    done = policyfs("check", root)
    assert done.returncode == 2 and "not a regular file" in done.stderr


def test_a_pattern_that_starts_with_a_bang_is_reported_unless_it_matches(root):
    write_project(write_tree(root, {"sub/!real": ""}), {"!real": "hidden"})
    assert policyfs("explain", "a", cwd=root).stderr == ""
    write_project(root, {"*.yml": "hidden", "!dev.yml": "hidden"})
    (line,) = policyfs("run", "--no-network", "--", "true", cwd=root).stderr.splitlines()
    assert "rule 2: '!dev.yml' matches nothing" in line and '"except"' in line


def test_other_version_control_stores_are_hidden_unless_git_is_visible(mount, root):
    write_tree(root, {".jj/repo/store/a": SECRET, ".hg/hgrc": "", "sub/.svn/pristine/a": SECRET})
    view = mount(root)
    assert sh("find . -mindepth 1", view) == "./sub\n"
    assert outcome(os.mkdir, view / "sub/.hg") == "EACCES"
    (line,) = policyfs("run", "--no-network", "--", "true", cwd=root).stderr.splitlines()
    assert f"hiding {root}/.hg, {root}/.jj" in line
    assert level(mount(root, "--git", "visible") / ".hg/hgrc") == "normal"


def test_a_rule_for_any_depth_does_not_forbid_a_virtualenvs_links(mount, root):
    write_tree(root, {".aiexclude": "*.csv", "bin/": "", "lib/": ""})
    view = mount(write_project(root, {"*.sql": "protected"}, ignore_files=[".aiexclude"]))
    sh("ln -s /usr/bin/python3 bin/python; ln -s lib lib64; rm bin/python lib64", view)
    assert names(root / "bin") == []


def test_its_rego_cannot_load_a_file_from_elsewhere_as_data(root):
    write_tree(root, {"../login.json": "{}", "policy/": ""})
    write_rego(root / "policy/a.rego", "allow := true")
    (root / "policy/data.json").symlink_to("../../login.json")
    done = policyfs("check", write_project(root, rego=["policy"]))
    assert done.returncode == 2 and "data.json must be in the project" in done.stderr


@pytest.mark.parametrize(
    ("name", "cause"),
    [("credentials.json", "has the name of a secret"), ("prices.json", "prices.json is protected")],
)
def test_its_rego_cannot_load_a_file_that_others_restrict(root, tmp_path, name, cause):
    write_tree(root, {f"policy/{name}": "{}"})
    write_rego(root / "policy/a.rego", "allow := true")
    rules = {"./policy": "hidden"}
    owners = write_levels(tmp_path / "levels.json", {"prices.json": "protected"})
    done = policyfs("check", "-c", owners, write_project(root, rego=["policy"], rules=rules))
    assert done.returncode == 2 and cause in done.stderr
    (root / "policy" / name).rename(root / "policy/data.json")  # which only it hides
    assert policyfs("check", "-c", owners, root).returncode == 0


def test_it_can_load_neither_gits_files_nor_what_the_owners_ignore_file_closes(root):
    write_tree(root, {".git/config": "", ".aiignore": "prices.json\n", "policy/prices.json": "{}"})
    write_rego(root / "policy/a.rego", "allow := true")
    done = policyfs("check", write_project(root, ignore_files=[".git/config"]))
    assert done.returncode == 2 and "config is a file of git's" in done.stderr
    write_project(root, rego=["policy"], ignore_files=[".aiignore"])
    assert policyfs("check", root).returncode == 0
    done = policyfs("check", "--ignore-file", root / ".aiignore", root)
    assert done.returncode == 2 and "prices.json is protected" in done.stderr
