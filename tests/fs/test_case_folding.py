"""On a filesystem that ignores letter case, no other spelling reaches a restricted file."""

import os

import pytest

from tests.fs.calls import outcome
from tests.support import run, sh, write_tree

pytestmark = pytest.mark.root

LEVELS = {"secrets": "hidden", "conf/*.yml": "protected", "Cargo.lock": "read_only", "é": "hidden"}
FILES = {".env": "S", "secrets/a": "S", "conf/db.yml": "S", "Cargo.lock": "lock", "é": "S"}


@pytest.fixture
def exfat(tmp_path, root):
    sh("truncate -s 8M image; mkfs.exfat image", tmp_path)
    device = sh("losetup --find --show image", tmp_path).strip()
    try:
        sh(f"mount.exfat-fuse {device} root", tmp_path)
        yield write_tree(root, FILES)
    finally:
        run("umount", "--lazy", root)
        run("losetup", "--detach", device)


def test_other_spellings_are_restricted_too(exfat, mount):
    assert (exfat / ".ENV").read_text() == (exfat / "É").read_text() == "S"
    view = mount(exfat, levels=LEVELS)
    for hidden in (".ENV", ".Env", "SECRETS/a", "Secrets/A", "É"):
        assert outcome((view / hidden).read_text) == "ENOENT", hidden
    assert outcome((view / "CONF/DB.YML").read_text) == "EACCES"
    assert (view / "CARGO.LOCK").read_text() == "lock"
    for closed in (".ENV", "SECRETS", "CONF/DB.YML", "Conf/new.YML", "cargo.lock", "NUL", "a:b"):
        assert outcome((view / closed).write_text, "changed") == "EACCES", closed
    assert outcome(os.rename, view / "CONF", view / "open") == "EACCES"
    assert outcome(os.unlink, view / "CARGO.LOCK") == "EACCES"
    assert sorted(os.listdir(view)) == ["Cargo.lock", "conf"]
    assert {
        str(f.relative_to(exfat)): f.read_text() for f in exfat.rglob("*") if f.is_file()
    } == FILES


def test_the_chain_is_asked_about_the_stored_spelling(exfat, mount):
    view = mount(exfat, rego='allow if not endswith(input.path, "/conf/db.yml")')
    assert outcome((view / "CONF/DB.YML").read_text) == "EACCES"
    assert (view / "CARGO.LOCK").read_text() == "lock"


def test_ordinary_files_answer_to_every_spelling(exfat, mount):
    view = mount(exfat)
    script = (
        "mkdir Dir; echo a >Dir/File; echo b >>DIR/FILE; cat dir/file; mv dir/file DIR/g; ls dir"
    )
    assert sh(script, view) == "a\nb\ng\n"
    assert sh("rm dir/G; test ! -e Dir/g; rmdir DIR; ls", view) == "Cargo.lock\nconf\nsecrets\né\n"


def test_two_spellings_are_one_file_to_cp_and_rename(exfat, mount):
    view = mount(write_tree(exfat, {"d/readme": "text"}))
    assert "same file" in run("cp", "d/readme", "d/README", cwd=view).stderr
    os.rename(view / "d/readme", view / "d/README")
    assert sh("ls d; cat d/*", exfat).lower() == "readme\ntext"
