"""Odd names, and letter case."""

import os
from unicodedata import normalize

import pytest

from tests.policy.calls import append, content, names, outcome
from tests.support import run, sh, write_tree

NOT_UTF8 = os.fsdecode(b"caf\xe9\xff")
DECEPTIVE = ["a\nb", "a\tb", "\x1b[2J", "a\x7f", "a\u202etxt.exe", "a\u200b", "\ufeffa", "a\u2066"]
UNUSUAL = [
    NOT_UTF8,
    "!a",
    "#a",
    "-a",
    " a ",
    "a\\b",
    'a"b',
    "[a]",
    "*",
    "日本語",
    "con",
    "a:b",
    "...",
]


@pytest.mark.parametrize("in_rules", ["NFC", "NFD"])
@pytest.mark.parametrize("on_disk", ["NFC", "NFD"])
def test_a_rule_matches_accents_however_they_are_composed(mount, root, in_rules, on_disk):
    shown = ["Résumés", "resumes", "café-é.txt"]
    hidden = ["résumés", "café-a.txt", "x-été-y", "señor", "비밀"]
    patterns = ("résumés", "*été*", "se?or", "비*", "café-*")
    rules = [{"pattern": normalize(in_rules, each), "level": "hidden"} for each in patterns]
    rules[-1]["except"] = [normalize(in_rules, "café-é.txt")]
    write_tree(root, {normalize(on_disk, name): "x" for name in shown + hidden})
    view = mount(root, levels=rules)
    assert names(view) == sorted(normalize(on_disk, name) for name in shown)
    assert {content(view / normalize(on_disk, name)) for name in hidden} == {"ENOENT"}


def test_existing_odd_names_work_and_obey_the_rules(mount, root):
    for name in DECEPTIVE + UNUSUAL:
        write_tree(root / name, {name: "x", "secrets": "x", f"{name}.pem": "x", f"{name}.ro": "x"})
    rego = 'allow if not endswith(input.path, ".denied")'
    view = mount(root, levels={"**/secrets": "hidden", "*.ro": "read_only"}, rego=rego)
    assert names(view) == names(root)
    for name in names(root):
        assert names(view / name) == [name, f"{name}.ro"]
        assert outcome(append, view / name / f"{name}.ro") == "EACCES"
        assert outcome(append, view / name / "a.denied") == "EACCES"
        append(view / name / name)
        os.rename(view / name / name, view / name / "plain")
        assert content(root / name / "plain") == "xmore"


def test_deceptive_names_cannot_be_created(mount, root):
    view = mount(write_tree(root, {"a": "x"}))
    makers = (append, os.mkdir, os.mkfifo, lambda path: os.symlink("a", path))
    makers += (lambda path: os.link(view / "a", path), lambda path: os.rename(view / "a", path))
    assert {outcome(make, view / name) for make in makers for name in DECEPTIVE} == {"EACCES"}
    assert names(root) == ["a"]
    assert {outcome(append, view / name) for name in UNUSUAL} == {"ok"}


def test_case_matters_where_it_does_on_disk(mount, root):
    view = mount(write_tree(root, {"secrets": "x", "Secrets": "y"}), levels={"secrets": "hidden"})
    assert (names(view), content(view / "Secrets")) == (["Secrets"], "y")


@pytest.fixture
def exfat(tmp_path):
    sh("truncate -s 8M image; mkfs.exfat image; mkdir exfat", tmp_path)
    device = sh("losetup --find --show image", tmp_path).strip()
    try:
        sh(f"mount.exfat-fuse {device} exfat", tmp_path)
        yield tmp_path / "exfat"
    finally:
        run("fusermount3", "-uz", tmp_path / "exfat")
        run("losetup", "--detach", device)


@pytest.mark.root
def test_no_other_spelling_reaches_a_file_where_case_is_folded(exfat, mount):
    files = ["SECRETS/a", "Config/Prod.YML", "Cargo.lock", "Étude", "open", "denied", "mine/A.YML"]
    write_tree(exfat, dict.fromkeys(files, "x"))
    rules = {"secrets": "hidden", "config/*.yml": "protected", "cargo.lock": "read_only"}
    rules |= {"étude": "hidden", "later/*.yml": "hidden"}
    view = mount(exfat, levels=rules, rego='allow if not endswith(input.path, "/denied")')
    expected = {"secrets/a": "ENOENT", "Secrets/A": "ENOENT", "ÉTUDE": "ENOENT", "OPEN": "x"}
    expected |= {"CONFIG/prod.yml": "EACCES", "DENIED": "EACCES", "CARGO.LOCK": "x"}
    assert {name: content(view / name) for name in expected} == expected
    for name in ("CARGO.LOCK", "cargo.lock.", "nul", "COM1.txt", "open:stream", "SECRET~1"):
        assert outcome(append, view / name) == "EACCES", name
    assert outcome(os.rename, view / "CONFIG", view / "moved") == "EACCES"
    assert outcome(os.rename, view / "mine", view / "LATER") == "EACCES"
    assert {content(exfat / name) for name in files} == {"x"}
