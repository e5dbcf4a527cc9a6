"""No error of a probe lowers a level: a closed folder frees nothing that is in it."""

import os

import pytest

from tests.plain_user import as_plain_user
from tests.support import sh, write_tree

SECRET = "API_KEY=hunter2hunter2\n"


@pytest.mark.parametrize("closed", ["in this run", "after a first look", "in an earlier run"])
def test_closing_a_folder_does_not_uncover_a_hard_linked_secret(root, closed):
    os.link(write_tree(root, {"cfg/.env": SECRET}) / "cfg/.env", root / "copy")
    script = {
        "in this run": "policyfs run -- sh -c 'chmod 000 cfg; cat copy'",
        "after a first look": "policyfs run -- sh -c 'cat copy; chmod 000 cfg; cat copy'",
        "in an earlier run": "chmod 000 cfg; policyfs run -- cat copy",
    }[closed]
    done = as_plain_user(f"{script}; stat -c %a cfg; chmod 755 cfg", root)
    assert done.stdout == "0\n"
    assert "cat: copy: No such file" in done.stderr


def test_an_ordinary_hard_link_is_back_once_the_closed_folder_opens(root):
    os.link(write_tree(root, {"a": "text\n", "cfg/": ""}) / "a", root / "copy")
    done = as_plain_user("chmod 0 cfg; policyfs run -- sh -c 'chmod 755 cfg; cat copy'", root)
    assert done.stdout == "text\n"


def test_a_link_through_a_closed_folder_does_not_come_into_sight(root):
    write_tree(root, {".env": SECRET, "cfg/": "", "pass/a:b": "text\n"})
    sh("ln -s ../.env cfg/step; ln -s cfg/step link; chmod 311 pass", root)
    script = "policyfs run -- sh -c 'chmod 0 cfg; sleep 0.1; ls; cat pass/a:b; chmod 755 cfg'"
    assert as_plain_user(f"{script}; chmod 755 pass", root).stdout == "cfg\npass\ntext\n"


def test_a_closed_folders_link_count_does_not_tell_of_hidden_ones(root):
    write_tree(root, {"d/.aws/credentials": SECRET, "d/open/": ""})
    script = "chmod 300 d; policyfs run -- stat -c %h d; chmod 755 d"
    assert as_plain_user(script, root).stdout == "1\n"


def test_a_folder_that_can_be_read_but_not_searched_fails_once(root):
    """ripgrep 13 reads on after an error."""
    write_tree(root, {"d/a": "text\n", "b": "text\n"})
    script = "timeout 20 rg text 2>&1 | head | sort; ls -a d; chmod 755 d; ls d"
    done = as_plain_user(f"chmod 644 d; policyfs run -- sh -c '{script}'", root)
    lines = [line.rpartition(": ")[2] for line in done.stdout.splitlines()]
    assert sorted(lines) == [".", "..", "Permission denied (os error 13)", "a", "b:text"]
