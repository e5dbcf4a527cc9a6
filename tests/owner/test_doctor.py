"""Each fault is a real one, made inside a namespace or by a PATH of the test's own."""

import json
import os
import shutil

from tests.owner.helpers import report
from tests.plain_user import as_plain_user
from tests.support import POLICYFS, policyfs, run

CONFINED = ["bwrap", "--unshare-user", "--bind", "/", "/", "--dev", "/dev"]


def findings(done):
    return {each["name"]: each for each in json.loads(done.stdout)["checks"]}


def test_all_is_well_here_and_nothing_is_left_behind(tmp_path):
    found = report("doctor", env={**os.environ, "TMPDIR": str(tmp_path)})
    assert found["ok"] and {each["status"] for each in found["checks"]} == {"ok"}, found
    assert os.listdir(tmp_path) == []


def test_all_is_well_for_a_plain_user(root):
    done = as_plain_user("policyfs doctor", root)
    assert {line.split()[0] for line in done.stdout.splitlines()} == {"ok"}, done.stdout


def test_missing_programs_are_named_with_their_packages(tmp_path):
    (tmp_path / "unshare").symlink_to(shutil.which("unshare"))
    environment = {**os.environ, "PATH": str(tmp_path)}
    done = policyfs("doctor", "--json", env=environment)
    found = findings(done)
    assert done.returncode == 1
    for name, status, package in [
        ("fusermount3", "failed", "fuse3"),
        ("bubblewrap", "failed", "bubblewrap"),
        ("pasta", "failed", "passt"),
        ("ripgrep", "warning", "ripgrep"),
        ("git", "warning", "git"),
    ]:
        assert found[name]["status"] == status and found[name]["fix"].endswith(f" {package}")
    assert found["mount"]["status"] == found["sandbox"]["status"] == "skipped"
    assert found["fusermount3"]["fix"] in policyfs("doctor", env=environment).stdout


def test_no_fuse_device_and_user_namespaces_refused_under_apparmor(tmp_path):
    (tmp_path / "apparmor_restrict_unprivileged_userns").write_text("1\n")
    for name in ("overflowuid", "overflowgid"):
        shutil.copyfile(f"/proc/sys/kernel/{name}", tmp_path / name)
    confined = [*CONFINED, "--disable-userns", "--bind", tmp_path, "/proc/sys/kernel"]
    found = findings(run(*confined, POLICYFS, "doctor", "--json"))
    assert found["/dev/fuse"]["status"] == found["user namespaces"]["status"] == "failed"
    assert "modprobe fuse" in found["/dev/fuse"]["fix"]
    assert "modprobe tun" in found["/dev/net/tun"]["fix"]
    assert "apparmor_parser -r" in found["user namespaces"]["fix"]


def test_limits_that_are_used_up():
    limits = "/proc/sys/user/max_user_namespaces /proc/sys/user/max_inotify_watches"
    script = f'echo 0 | tee {limits} >/dev/null && exec "$0" doctor --json'
    found = findings(run("unshare", "--map-root-user", "sh", "-c", script, POLICYFS))
    assert "user.max_user_namespaces=" in found["user namespaces"]["fix"]
    assert found["inotify"]["status"] == "warning"
    assert "fs.inotify.max_user_watches=" in found["inotify"]["fix"]


def test_a_fusermount3_that_cannot_become_root(root):
    doctor = "setpriv --no-new-privs policyfs doctor --json"
    assert "NoNewPrivileges=no" in findings(as_plain_user(doctor, root))["mount"]["fix"]
    copy = 'install -m 755 "$(command -v fusermount3)" . && PATH=$PWD:$PATH'
    found = findings(as_plain_user(f"{copy} {doctor}", root))
    assert found["mount"]["fix"] == f"sudo chmod u+s {root}/fusermount3"
