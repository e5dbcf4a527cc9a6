"""The systemd unit, the Vagrantfile, the lock file and the demo."""

import os
import re
import shutil
from pathlib import Path

import pytest

from tests.support import POLICYFS, REPO, run


def test_systemd_accepts_the_unit(tmp_path):
    # systemd-analyze wants the command to exist, and looks for it only in the system's folders.
    unit = (REPO / "mount_helpers/policyfs@.service").read_text()
    (tmp_path / "policyfs@.service").write_text(
        unit.replace("=policyfs mount $", f'="{POLICYFS}" mount $')
    )
    done = run("systemd-analyze", "verify", tmp_path / "policyfs@project.service")
    # A misspelt key is only a warning.
    assert (done.returncode, [line for line in done.stderr.splitlines() if "policyfs" in line]) == (
        0,
        [],
    )


@pytest.mark.skipif(not shutil.which("vagrant"), reason="Ubuntu has no vagrant package")
def test_vagrant_accepts_the_vagrantfile(tmp_path):
    shutil.copy(REPO / "Vagrantfile", tmp_path)
    offline = {"VAGRANT_HOME": str(tmp_path / "home"), "VAGRANT_CHECKPOINT_DISABLE": "1"}
    done = run("vagrant", "validate", "--ignore-provider", cwd=tmp_path, env=os.environ | offline)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_lock_file_pins_by_hash_and_names_no_registry():
    text = (REPO / "requirements.lock").read_text().replace("\\\n", " ")
    entries = [line for line in text.splitlines() if not line.startswith("#")]
    assert entries
    assert [line for line in entries if not re.match(r"[\w.-]+==.* --hash=sha256:", line)] == []
    assert "://" not in text


def test_the_demo_shows_each_level_and_leaves_nothing_behind(tmp_path):
    # A checkout that is already set up: a test must not install anything.
    checkout, scratch = tmp_path / "checkout", tmp_path / "scratch"
    for folder in (checkout / "mount_helpers", checkout / "scripts", scratch):
        folder.mkdir(parents=True)
    (checkout / "mount_helpers/setup").symlink_to("/bin/true")
    (checkout / ".venv").symlink_to(Path(POLICYFS).parent.parent)
    demo = shutil.copy(REPO / "scripts/demo", checkout / "scripts")
    done = run(demo, env=os.environ | {"TMPDIR": str(scratch)})
    assert done.returncode == 0, done.stdout + done.stderr
    levels = re.findall(r"^# (\w+):", done.stdout, re.MULTILINE)
    assert levels == ["normal", "read_only", "protected", "hidden"]
    assert list(scratch.iterdir()) == []
