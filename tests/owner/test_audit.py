"""The audit log's promises, seen from outside a real mount."""

import fcntl
import json
import os
import select
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path
from unittest.mock import ANY

import pytest

from policyfs.audit import MAX_LOG_BYTES
from tests.owner.helpers import HOSTILE_NAMES, opened, outcome, report
from tests.support import daemon_pid, eventually, policyfs, run, sh, write_tree

SAMPLE = json.loads(Path(__file__).with_name("audit-v1.jsonl").read_text().splitlines()[0])


@pytest.fixture
def log(own_state):
    return own_state / "policyfs/audit.jsonl"


def stop(view):
    """Unmounts, and waits until the daemon has written all that it will."""
    daemon = os.pidfd_open(daemon_pid(view))
    assert policyfs("unmount", view).returncode == 0
    assert select.select([daemon], [], [], 20)[0]
    os.close(daemon)


def events(log):
    files = sorted(log.parent.glob(f"{log.name}*"), reverse=True)
    return [json.loads(line) for file in files for line in file.read_text().splitlines()]


def attempts(log):
    """Those that were recorded, and those that the log admits to having lost."""
    return sum(each.get("dropped", 1) for each in events(log))


HIDE = {"*.hid": "hidden"}


def probe(folder, count):
    for number in range(count):
        assert not os.path.exists(f"{folder}/{number}.hid")


def test_an_event_has_every_field_of_version_1(root, mount, log):
    view = mount(write_tree(root, {"a": ""}), "--mcp-header", "Team=x", levels={"a": "read_only"})
    assert outcome(os.rename, view / "a", view / "b") == "deny"
    (event,) = eventually(lambda: events(log))
    assert event.keys() >= SAMPLE.keys()
    assert abs(datetime.fromisoformat(event.pop("time")) - datetime.now(UTC)) < timedelta(minutes=1)
    name = Path("/proc/self/comm").read_text().strip()
    assert event == {
        "version": 1,
        "mount": str(view),
        "operation": "rename",
        "path": f"{root}/a",
        "destination": f"{root}/b",
        "verdict": "deny",
        "reason": "read_only (rule 1: a)",
        "process": {"pid": ANY, "uid": os.getuid(), "name": name},
        "headers": {"team": "x"},
    }


def test_a_thread_is_recorded_as_its_process(root, mount, log):
    script = """if True:
        import os, sys, threading
        def ask():
            open("/proc/thread-self/comm", "w").write("worker")
            os.path.exists(sys.argv[1])
        threading.Thread(target=ask).start()
        print(os.getpid(), open("/proc/self/comm").read())"""
    pid, name = run(sys.executable, "-c", script, mount(root, levels=HIDE) / "a.hid").stdout.split()
    process = eventually(lambda: events(log))[0]["process"]
    assert (process["pid"], process["name"]) == (int(pid), name)


def test_every_attempt_on_a_hidden_name_is_recorded_but_a_listing_is_none(root, mount, log):
    view = mount(write_tree(root, {".env": "A=b", "id_rsa": "x"}))
    sh("ls -la; cat .env .env id_rsa absent.pem || true", view)
    stop(view)
    assert [(each["path"], each["verdict"], each["process"]["name"]) for each in events(log)] == [
        (f"{root}/{name}", "missing", "cat") for name in (".env", ".env", "id_rsa")
    ]


def test_a_denial_by_the_chain_names_the_evaluator(root, mount, log):
    view = mount(write_tree(root, {"a": ""}), rego='allow if input.operation != "rm"')
    assert outcome(os.unlink, view / "a") == "deny"
    (event,) = eventually(lambda: events(log))
    assert event["operation"] == "rm" and event["reason"].endswith("policy1.rego")


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("off", set()),
        ("denied", {".env"}),
        ("changes", {".env", "written", "folder", "moved", "gone"}),
        ("all", {".env", "written", "folder", "moved", "gone", "read"}),
    ],
)
def test_each_mode_records_its_share(root, mount, log, mode, expected):
    write_tree(root, {"read": "", "moved": "", "gone": "", ".env": "A=b"})
    view = mount(root, "--audit", mode)
    sh("cat read; cat .env || true; echo >written; mkdir folder; mv moved there; rm gone", view)
    stop(view)
    kept = (each for each in events(log) if mode != "all" or each["operation"] != "stat")
    names = {os.path.relpath(each["path"], root) for each in kept}
    assert names | ({".env"} if mode == "all" else set()) == expected
    assert log.exists() == (mode != "off")


def test_holds_no_content_and_no_credentials(root, mount, log):
    headers = ["authorization=Bearer canary", "x-api-key=canary", "Cookie=canary", "user=ann"]
    headers += ["upstream=https://ann:canary@example.invalid/"]
    options = [f"--mcp-header={each}" for each in headers]
    view = mount(write_tree(root, {".env": "canary", "a": "canary"}), "--audit", "all", *options)
    sh("echo canary >b; grep -q canary a .env; TOKEN=canary grep canary .env || true", view)
    os.setxattr(view / "a", "user.note", b"canary")
    stop(view)
    assert events(log)[0]["headers"]["user"] == "ann"
    assert "canary" not in log.read_text()


def test_any_name_stays_one_line_of_plain_ascii(root, mount, log):
    view = mount(root, levels=HIDE)
    names = [f"{name}.hid" for name in HOSTILE_NAMES]
    assert {outcome(opened, view / name) for name in names} == {"missing"}
    stop(view)
    assert [each["path"] for each in events(log)] == [f"{root}/{name}" for name in names]
    assert all(line.isascii() and line.isprintable() for line in log.read_text().splitlines())


def test_only_the_owner_may_read_it_and_no_mount_shows_it(root, mount, log):
    chosen = write_tree(root, {"log": "", "log.1": "", "other": ""}) / "log"
    chosen.chmod(0o666)
    os.link(chosen, root / "hard")
    (root / "soft").symlink_to("log")
    view = mount(root, "--audit-log", chosen, "--allow-secrets")
    assert chosen.stat().st_mode & 0o777 == 0o600
    assert os.listdir(view) == ["other"]
    assert {outcome(opened, view / name) for name in ("log", "log.1", "hard", "soft")} == {
        "missing"
    }
    assert outcome(opened, view / "log.3", os.O_CREAT) == "deny"
    assert outcome(os.rename, view / "other", view / "log") == "deny"

    assert "policyfs" not in os.listdir(mount(log.parent.parent, "--allow-secrets"))
    assert (log.stat().st_mode & 0o777, log.parent.stat().st_mode & 0o777) == (0o600, 0o700)


def test_a_log_that_cannot_be_opened_stops_the_mount(root, tmp_path):
    done = policyfs("mount", "--audit-log", tmp_path, root, tmp_path / "view")
    assert done.returncode == 2 and "audit log" in done.stderr


def test_rotation_bounds_it_even_when_long_names_flood_it(root, mount, log):
    deep = "/".join(["\x01" * 250] * 14)  # six bytes a character in JSON
    view = mount(write_tree(root, {f"{deep}/": ""}), levels=HIDE)
    with log.open() as held:  # the writer waits, so that events pile up
        fcntl.flock(held, fcntl.LOCK_EX)
        probe(view / deep, 2200)
    eventually(lambda: b'/2199.hid"' in run("tail", "-n1", log, text=False).stdout, within=30)
    stop(view)
    files = sorted(log.parent.glob("audit*"))
    assert [file.name for file in files] == [log.name, *(f"{log.name}.{n}" for n in (1, 2, 3))]
    assert max(file.stat().st_size for file in files) < MAX_LOG_BYTES * 1.1
    assert {file.stat().st_mode & 0o777 for file in files} == {0o600}
    numbers = [int(Path(each["path"]).stem) for each in events(log)]
    assert numbers == list(range(numbers[0], 2200)) and numbers[0] > 0


def test_several_daemons_share_a_log_through_a_rotation(root, mount, log):
    views = [mount(root, levels=HIDE) for _ in range(3)]
    filler = json.dumps(SAMPLE | {"path": "x" * (MAX_LOG_BYTES - 100_000)})
    log.write_text(filler + "\n")
    with ThreadPoolExecutor() as pool:
        list(pool.map(probe, views, [1000] * 3))
    for view in views:
        stop(view)
    assert len(list(log.parent.glob("audit*"))) == 2
    for view in views:
        own = [each["path"] for each in events(log) if each["mount"] == str(view)]
        assert own == [f"{root}/{number}.hid" for number in range(1000)]


def test_a_flood_on_a_stuck_log_stalls_nothing_and_the_loss_is_counted(root, mount, log):
    view = mount(write_tree(root, {"a": "text"}), levels=HIDE)
    with log.open() as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        probe(view, 15_000)
        assert (view / "a").read_text() == "text" and log.stat().st_size == 0
    stop(view)
    summary = report("log", "--summary", "-n", "0")
    assert summary["dropped"] > 0 and summary["events"] + summary["dropped"] == 15_000


@pytest.mark.root
def test_a_full_log_disk_stalls_nothing_and_leaves_whole_lines(root, mount, tmp_path):
    disk = write_tree(tmp_path / "disk", {})
    sh("mount -t tmpfs -o size=64k tmpfs disk", tmp_path)
    try:
        (disk / "ballast").write_bytes(bytes(56 << 10))
        view = mount(write_tree(root, {"a": "text"}), "--audit-log", disk / "log", levels=HIDE)
        for _ in range(10):
            probe(view, 50)
            sh("cat a && echo more >>b && sleep 0.03", view)
        (disk / "ballast").unlink()
        probe(view, 1)
        stop(view)
        assert attempts(disk / "log") == 501
        assert any("dropped" in each for each in events(disk / "log"))
    finally:
        sh("umount -l disk", tmp_path)


def test_a_deleted_log_is_made_again(root, mount, log):
    view = mount(root, levels=HIDE)
    log.unlink()
    probe(view, 1)
    stop(view)
    assert attempts(log) == 1
