"""A rule that matches a symlink covers what it leads to."""

import os

import pytest

from policyfs.client import Launch
from tests.policy.calls import append, content, level, names, outcome
from tests.policy.test_symlinks import link_all
from tests.support import eventually, policyfs, sh, write_tree

SECRET = "API_KEY=hunter2hunter2\n"


def test_a_rule_on_a_link_covers_what_it_leads_to(mount, root):
    secrets = ["env/prod", "dot/aws/credentials", "dot/config/gh/hosts.yml", "data/db", "far/key"]
    write_tree(root, dict.fromkeys([*secrets, "env/dev", "dot/config/vim"], SECRET))
    write_tree(root, {"vault/": "", "deep/er/": ""})
    links = {".env": "env/prod", ".aws": root / "dot/aws", ".config": "dot/config"}
    links |= {"vault/db": "../data/db", "deep/er/.env.local": "../../step/key", "step": "far"}
    link_all(root, links)
    view = mount(root, levels={"vault": "hidden"})
    assert sorted(sh("grep -rl hunter2", view).split()) == ["dot/config/vim", "env/dev"]
    assert {content(view / name) for name in secrets} == {"ENOENT"}
    assert f"{root}/env/prod" not in policyfs("explain", "env/dev", cwd=root).stdout
    assert "hidden" in policyfs("explain", "env/prod", cwd=root).stdout


def test_a_pattern_through_a_link_holds_in_the_real_folder(mount, root):
    write_tree(root, {"real/a.yml": SECRET, "real/a.txt": "text", "real/dev.yml": "dev"})
    link_all(root, {"config": "real"})
    rules = [{"pattern": "config/*.yml", "level": "protected", "except": ["config/dev.yml"]}]
    view = mount(root, levels=rules)
    assert "denied" in sh("cd config; cat a.yml 2>&1 || true", view)
    read = [content(view / "real" / name) for name in ("a.yml", "a.txt", "dev.yml")]
    assert read == ["EACCES", "text", "dev"]
    assert outcome(append, view / "real/new.yml") == "EACCES"


def test_a_secret_saved_through_a_link_into_packages_is_not_exempt(mount, root):
    write_tree(root, {"app/": "", "node_modules/other/.env": "PACKAGE=1"})
    view = mount(root)
    sh("mkdir node_modules/x; rmdir app; ln -s node_modules/x app", view)
    (root / "app/.env").write_text(SECRET)
    assert [content(view / each / ".env") for each in ("app", "node_modules/x")] == ["ENOENT"] * 2
    sh("mkdir node_modules/y; rm -r node_modules/x; ln -s y node_modules/x", root)
    (root / "app/.env").write_text(SECRET)
    assert content(view / "node_modules/y/.env") == "ENOENT"
    assert content(view / "node_modules/other/.env") == "PACKAGE=1"


def test_the_usual_links_of_a_project_restrict_nothing(mount, root):
    files = ["packages/a/index.js", "node_modules/.pnpm/b/ca.pem", ".env.example", "src/a.py"]
    files += ["scripts/hook", ".venv/pyvenv.cfg", ".venv/lib/site-packages/cacert.pem"]
    write_tree(root, dict.fromkeys(files, SECRET) | dict.fromkeys(("build/", ".git/hooks/"), ""))
    links = {"node_modules/a": "../packages/a", "node_modules/b": ".pnpm/b", "build/top": ".."}
    links |= {".env": ".env.example", "src/.env": "../.venv", ".venv/lib64": "lib"}
    links |= {".git/hooks/pre-commit": "../../scripts/hook"}
    link_all(root, links | dict.fromkeys(("build/python", ".venv/python"), "/bin/sh"))
    view = mount(
        root, "--outside-symlinks", levels={"node_modules": "read_only", "build": "hidden"}
    )
    assert [name for name in files if level(view / name) != "normal"] == [files[1]]
    assert {content(view / name) for name in files} == {SECRET}
    assert level(view / ".venv/python") == "normal"


def test_a_clients_root_is_covered_by_links_in_the_owners(root):
    link_all(write_tree(root, {"sub/prod": SECRET, "sub/a": ""}), {".env": "sub/prod"})
    with Launch({"roots": [str(root / "sub")], "anchors": [str(root)]}, "test").wait() as client:
        assert names(client.top) == ["a"]


def test_a_link_that_the_host_makes_later_covers_its_target_at_once(mount, root):
    write_tree(root, dict.fromkeys(("a/prod", "b/prod", "c/prod", "real/x.yml"), SECRET))
    view = mount(root, levels={"config/*.yml": "hidden", "top/*.txt": "hidden"})
    steps = {
        "a/prod": "ln -s a now; ln -s now/prod .env",
        "b/prod": "ln -sfn b now",
        "c/prod": "mkdir -p ../new/x; ln -s ../../c/prod ../new/x/.env; mv ../new .",
        "real/x.yml": "ln -s real config",
    }
    for name, script in steps.items():
        assert content(view / name) == SECRET
        sh(script, root)
        assert content(view / name) == "ENOENT"
        eventually(lambda name=name: names((view / name).parent) == [])


def test_the_way_of_a_rule_cannot_be_broken_for_the_next_start(mount, root):
    write_tree(root, {"real/a.yml": SECRET, "env/prod": SECRET, "sub/": "", "plain/a.txt": ""})
    link_all(root, {"config": "real", "now": "env", "sub/.env": "../now/prod", "app": "plain"})
    view = mount(root, levels={"config/*.yml": "hidden", "app/*.yml": "hidden"})
    sh("touch file; ln file second; cat second", view)  # which makes the search go round again
    attempts = {
        "remove": outcome(os.unlink, view / "config"),
        "move": outcome(os.rename, view / "config", view / "other"),
        "replace": outcome(os.rename, view / "file", view / "config"),
        "a step on the way": outcome(os.unlink, view / "now"),
        "close its folder": outcome(os.chmod, view / "sub", 0o300),
    }
    assert attempts == dict.fromkeys(attempts, "EACCES")
    assert outcome(os.chmod, view / "sub", 0o700) == outcome(os.unlink, view / "app") == "ok"


@pytest.mark.parametrize("several_roots", [False, True])
def test_a_new_link_binds_the_very_next_change(mount, root, tmp_path, several_roots):
    write_tree(root, {"a.yml": SECRET, "real/a": "text"})
    more = [write_tree(tmp_path / "more", {})] if several_roots else []
    view = mount(root, *more, levels={"config/*.yml": "hidden", "fixed": "read_only"})
    view = view / "root" if several_roots else view
    assert (content(view / "a.yml"), content(view / "real/a")) == (SECRET, "text")
    link_all(root, {"fixed": "real"})
    assert outcome(os.truncate, view / "real/a", 0) == outcome(append, view / "real/b") == "EACCES"
    link_all(root, {"config": "."})
    assert [content(view / "a.yml") for _ in range(50)] == ["ENOENT"] * 50
    eventually(lambda: "a.yml" not in names(view))
    assert content(view / "a.yml") == "ENOENT"


def test_on_the_whole_disk_a_link_counts_once_it_is_met(mount, root):
    link_all(write_tree(root, {"real": "text"}), {"fixed": "real"})
    view = mount("--insecure-open", levels={"fixed": "read_only"}) / root.relative_to("/")
    assert (content(view / "fixed"), outcome(append, view / "fixed")) == ("text", "EACCES")


def test_rules_hold_at_the_bottom_of_a_very_deep_tree(mount, root):
    way = "d/" * 200
    sh(f"mkdir -p {way}a {way}b; ln -s ../b/real {way}a/.env", root)
    (root / way / "b/real").write_text(SECRET)
    link_all(root, {"open": f"{way}b", "closed": f"{way}b/real"})
    view = mount(root)
    assert (names(view), names(view / "open")) == (["d", "open"], [])
    assert outcome(os.rename, view / "d", view / "e") == "EACCES"
    sh("rm -r d", root)


def test_a_read_only_link_into_packages_lets_them_be_installed(mount, root):
    link_all(write_tree(root, {".claude/": ""}), {".claude/skill": "../node_modules/a/skill"})
    view = mount(root, levels={".claude": "read_only"})
    script = (
        "mkdir -p node_modules/a/skill; echo text > node_modules/a/skill/a; cat .claude/skill/a"
    )
    assert sh(f"{script}; rm -r node_modules", view) == "text\n"


def test_the_content_decides_where_a_secret_name_links_to(mount, root):
    certificate = "-----BEGIN CERTIFICATE-----\nMIIBszCCAVmgAwIBAgIU\n-----END CERTIFICATE-----\n"
    files = {"certs/bundle": certificate, "conf/npm": "fund=false\n", "conf/dev": "PORT=3000\n"}
    write_tree(root, files | {"conf/prod": SECRET})
    links = {"ca.pem": "certs/bundle", ".npmrc": "conf/npm", ".env": "conf/dev"}
    link_all(root, links | {".env.production": "conf/prod"})
    view = mount(root, "--redact")
    assert [content(view / name) for name in links] == list(files.values())
    assert {level(view / name) for name in files} == {"normal"}
    for name in ("conf/prod", ".env.production"):
        assert content(view / name).startswith("API_KEY=") and "hunter2" not in content(view / name)


def test_a_new_link_is_found_on_a_volume_that_cannot_be_watched(mount, root):
    write_tree(root, {"prod": SECRET, "a/b/": ""})
    view = mount(mount(root, "--allow-secrets"))
    assert content(view / "prod") == SECRET
    link_all(root, {"a/b/.env": "../../prod"})
    eventually(lambda: content(view / "prod") == "ENOENT")
