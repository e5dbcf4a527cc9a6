"""An ignore file makes protected exactly what git would ignore."""

import os
import random

import pytest

from policyfs.fs.assemble import assemble
from policyfs.policy.classifier import Classifier
from policyfs.policy.levels import PROTECTED, PolicyError
from policyfs.policy.options import Options
from policyfs.policy.policy import Policy
from tests.policy.calls import append, content, names, outcome
from tests.support import run, sh, write_tree

NAMES = ["a", "b", "ab", "B", "a b", "a ", "!a", "#a", "é", "a\nb", "7", "a.c", "[a", "*"]
WILD = ["*", "**", "?", "a*", "*b", "?*", "*.?", "[ab]", "[!a]", "[^b]*", "[a-c]?", "[[:digit:]]"]
WILD += ["a\\ ", "\\!a", "\\#a", "\\*", "??", "\\[a", "*a*b*", "[]a]", "***", "[é]?", ".", "a\\"]


def random_line(chance):
    choices = [name for name in NAMES if name not in ("a\nb", "[a")] + WILD
    path = "/".join(chance.choices(choices, k=chance.choice([1, 1, 1, 2, 2, 3])))
    start = chance.choice(["", "", "", "!", "!", "/", "!/"])
    return start + path + chance.choice(["", "", "", "/", " ", "/ ", "/[a"])


def random_tree(chance, folder, depth):
    for name in chance.sample(NAMES, 7):
        if depth and chance.random() < 0.5:
            (folder / name).mkdir()
            yield from random_tree(chance, folder / name, depth - 1)
        else:
            (folder / name).touch()
        yield str(folder / name)


def test_the_levels_agree_with_git_check_ignore(root):
    chance, ignored_in_all = random.Random(1), 0
    paths = list(random_tree(chance, root, 2))
    sh("git init -q", root)
    options = Options([str(root)], ignore_files=[str(root / ".gitignore")], allow_secrets=True)
    disk = assemble(Options([str(root)], git="visible"), print).gate.classifier.disk
    for _ in range(120):
        text = chance.choice(["\n", "\r\n"]).join(random_line(chance) for _ in range(5))
        (root / ".gitignore").write_bytes(text.encode())
        asked = "\0".join(paths).encode()
        told = run("git", "check-ignore", "-z", "--stdin", input=asked, text=False, cwd=root)
        ignored = set(told.stdout.decode().split("\0")) - {""}
        classifier = Classifier(Policy(options), disk)
        ours = {path for path in paths if classifier.locate(path).level is PROTECTED}
        assert ours == ignored, text
        ignored_in_all += len(ignored)
    assert ignored_in_all > 10 * len(paths)


def test_a_mount_protects_what_the_file_matches(mount, root):
    files = ["keys/a", "sub/keys", "a.csv", "open.csv", "real/prod.yml", "top", "sub/top"]
    text = "\ufeffkeys/\r\n*.csv\r\n!open.csv\r\nconfig/*.yml\r\n/top\r\n" + "*a" * 40 + "*b"
    write_tree(root, dict.fromkeys([*files, "a" * 255], "x") | {".aiexclude": text})
    view = mount(root, "--ignore-file", root / ".aiexclude")
    assert [name for name in files if content(view / name) == "x"] == [
        "sub/keys",
        "open.csv",
        "real/prod.yml",
        "sub/top",
    ]
    assert "keys" in names(view) and content(view / ("a" * 255)) == "x"
    assert outcome(os.listdir, view / "keys") == outcome(append, view / "new.csv") == "EACCES"


def test_a_file_outside_the_roots_applies_at_each_root(mount, root, tmp_path):
    write_tree(tmp_path, {"ignore": "/a\nroot/b\n", "root/a": "x", "root/b": "x", "root/c": "x"})
    view = mount(root, "--ignore-file", tmp_path / "ignore")
    assert [content(view / name) for name in "abc"] == ["EACCES", "EACCES", "x"]


@pytest.mark.parametrize("line", ["[z-a]", "[[:punct:]]", "[a\\]]", "a" * 5000])
def test_a_line_that_cannot_be_read_as_git_does_is_refused(root, line):
    write_tree(root, {"ignore": f"# first\n{line}\n"})
    with pytest.raises(PolicyError, match="ignore:2: "):
        assemble(Options([str(root)], ignore_files=[str(root / "ignore")]), print)
