"""Only the owner's browser gets answers, and none holds what the policy denies."""

import json
import os
import pty
import socket

from tests.plain_user import as_plain_user
from tests.review.helpers import SECRET, agent, reviewing
from tests.support import REPO, eventually, policyfs, write_levels, write_rego, write_tree


def test_each_request_needs_the_token_the_right_host_and_the_right_origin(root):
    with reviewing(root) as review:
        assert review.origin.startswith("http://127.0.0.1:")
        assert review.post("sign-in", "wrong").status_code == 401
        assert review.post("runs", review.key, {}).status_code == 401
        signed_in = review.post("sign-in", review.key)
        token = signed_in.json()["token"]
        assert "set-cookie" not in signed_in.headers
        for again in (review.key, "None", token):
            assert review.post("sign-in", again).status_code == 401

        def status(name="runs", body=None, **headers):
            return review.post(name, token, body or {}, **headers).status_code

        assert status() == status(Origin=review.origin) == 200
        assert status(Host="rebound.invalid") == 421
        assert status(Origin="http://127.0.0.1:1") == status(Origin="null") == 403
        assert (status("__init__"), status("run"), status("run", [1])) == (404, 400, 400)
        assert status("run", {"run": "../.."}) == 409
        for path in ("/api/runs", "/%2e%2e/server.py"):
            assert review.http.get(review.origin + path).status_code == 404
        policy = review.http.get(review.origin).headers["content-security-policy"]
        assert "default-src 'none'" in policy and "unsafe" not in policy


def test_enter_prints_a_new_link(root):
    keyboard, terminal = pty.openpty()
    with open(keyboard, "wb", 0) as keys, open(terminal), reviewing(root, stdin=terminal) as review:
        keys.write(b"\n")
        new_key = review.process.stdout.readline().strip().partition("=")[2]
        assert review.post("sign-in", review.key).status_code == 401
        assert review.post("sign-in", new_key).status_code == 200


def test_a_browser_that_an_agent_left_in_the_project_is_not_started(root, tmp_path):
    for folder in (root / "bin", tmp_path / "bin"):
        write_tree(folder, {"browse": f'#!/bin/sh\necho "{folder} $1" > {tmp_path}/opened\n'})
        (folder / "browse").chmod(0o755)
    env = {"BROWSER": "browse", "PATH": f"{root}/bin:{tmp_path}/bin:/usr/bin"}
    with reviewing(root, ".", env=os.environ | env) as review:
        opened = tmp_path / "opened"
        text = eventually(lambda: opened.exists() and opened.read_text())
        assert text == f"{tmp_path}/bin {review.link}\n"


def test_no_answer_holds_a_byte_that_the_projects_policy_denies(root, tmp_path):
    names = ["edited.key2", "deleted.key2", "moved.key2", "vault/package.json"]
    write_tree(root, dict.fromkeys([*names, ".env"], f"TOKEN={SECRET}\n") | {"open": "old\n"})
    script = f"""echo more >> edited.key2; rm deleted.key2; mv moved.key2 plain; echo x >> plain
        echo '{{"scripts": {{"{SECRET}": "x"}}}}' > vault/package.json
        echo A=1 >> .env; ln -s {SECRET} vault/link; echo new > open"""
    (root / "script").write_text(script)
    agent(root, ". ./script", "--allow-secrets")
    levels = write_levels(tmp_path / "levels.json", {"*.key2": "protected", "vault": "hidden"})
    with reviewing(root, "--no-browser", "-c", levels) as review:
        run = review.newest()
        files = review.files(run)
        answers = [run, files, review.ask("view", run=run["id"], shown={f"{root}/vault": 9})]
        answers += [
            review.ask("lines", run=run["id"], path=x["path"], first=0) for x in files.values()
        ]
    assert SECRET not in json.dumps(answers)
    assert "policy" in files["edited.key2"]["note"]
    assert "old" in json.dumps(files["open"]["lines"])


def test_another_projects_run_is_neither_shown_nor_undone(root, tmp_path):
    other = write_tree(tmp_path / "other", {})
    agent(other, "echo new > file")
    with reviewing(other) as review:
        run = review.newest()["id"]
    with reviewing(root) as review:
        assert review.ask("runs")["runs"] == []
        undo = {"run": run, "paths": [], "force": True, "dryRun": False}
        assert review.post("undo", review.token, undo).status_code == 409
    assert (other / "file").exists()


def test_a_bad_start_says_why_in_one_line(root):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for arguments, fault in [
            (["--port", str(taken.getsockname()[1])], "already in use"),
            (["missing"], "missing"),
        ]:
            done = policyfs("review", *arguments, cwd=root)
            assert (done.stdout, done.stderr.count("\n")) == ("", 1)
            assert done.returncode and fault in done.stderr


def test_refusals_name_their_rule_and_the_view_follows_an_edit_of_it(root):
    write_tree(root, {"a": "", "b": "", "c": "", ".aiignore": "# one\nb\n"})
    write_levels(root / "policyfs.json", {"a": "protected"})
    rego = write_rego(root.with_name("p.rego"), 'allow if not endswith(input.path, "/c")')
    agent(root, "! cat a b c", "--ignore-file", ".aiignore", "--rego", rego)
    with reviewing(root) as review:
        groups = review.ask("refused", run=None)["groups"]
        remedies = {each["paths"][0]["name"]: each["remedies"][0] for each in groups}
        assert remedies["a"][1].startswith("In policyfs.json, lower the level")
        assert remedies["b"][1].startswith("In .aiignore, remove line 2")
        assert remedies["c"][0] == "policyfs explain ./c"

        def level_of_a():
            rows = review.ask("view", run=None, shown={})["rows"]
            return next(row["level"] for row in rows if row["name"] == "a")

        assert level_of_a() == "protected"
        write_levels(root / "policyfs.json", {"a": "read_only"})
        assert level_of_a() == "read_only"


def test_a_plain_user_undoes_a_move_by_its_new_name(root):
    write_tree(root, {"project/closed/old": "text"})
    check = """if True:
        from tests.review.helpers import agent, reviewing
        agent(".", "mv closed/old new; chmod 0 closed")
        with reviewing(".") as review:
            run = review.newest()
            moved = review.files(run)["new"]
            review.ask("view", run=run["id"], shown={run["top"] + "/closed": 9})
            for path in (run["top"] + "/closed", moved["path"]):
                review.ask("undo", run=run["id"], paths=[path], force=False, dryRun=False)
            print(moved["origin"])"""
    env = {"CHECK": check, "PYTHONPATH": str(REPO), "PYTHONDONTWRITEBYTECODE": "1"}
    done = as_plain_user('cd project; python -c "$CHECK"; find . -type f', root, env=env)
    assert done.stdout == "closed/old\n./closed/old\n", done.stderr
