import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from tests.owner.helpers import on_terminal, output, report
from tests.support import POLICYFS, eventually, policyfs, run, write_tree

# Logs that users keep look like this file. It must open for ever, so never edit it.
SAMPLE = Path(__file__).with_name("audit-v1.jsonl")
LINES = SAMPLE.read_text().splitlines(keepends=True)


def line(name):
    return json.dumps(json.loads(LINES[0]) | {"path": f"/{name}"}) + "\n"


def paths(text):
    return [json.loads(each)["path"] for each in text.splitlines()]


def test_a_version_1_log_opens_in_local_time_with_names_as_text():
    text = output("log", "--audit-log", SAMPLE, env={**os.environ, "TZ": "XXX-2"})
    assert [" ".join(each.split()) for each in text.splitlines()][1:] == [
        "2027-01-02 11:00:01 missing stat node[102] /srv/app/.env "
        "hidden (built-in secret rule: .env)",
        "2027-01-02 11:10:00 deny rename node[102] /srv/app/vendor/a.js -> /srv/app/src/a.js "
        "read_only (rule 1: vendor)",
        "2027-01-02 11:20:00 7 events could not be recorded on /mnt/app",
        r"2027-01-02 11:30:00 allow writeFile ?[0] /srv/lib/[red]\x1b[2J\n\xff",
    ]
    assert output("log", "--audit-log", SAMPLE, "--json") == SAMPLE.read_text()
    coloured = on_terminal("log", "--audit-log", SAMPLE)
    assert "\x1b[31mdeny" in coloured and "\x1b[2J" not in coloured


@pytest.mark.parametrize(
    ("options", "numbers"),
    [
        ("-n 2", [3, 4]),
        ("--path /srv/app/src", [2, 3]),
        ("--path /srv/ap", [3]),
        ("--path .e*", [0, 1, 3]),
        ("--program node --verdict missing", [1, 3]),
        ("--operation rename --operation writeFile", [2, 3, 4]),
        ("--mount /mnt/lib", [4]),
        ("--mcp-header Session-Id=a", [3, 4]),
        ("--since 2027-01-02T09:10Z", [2, 3, 4]),
    ],
)
def test_filters(options, numbers):
    shown = output("log", "--audit-log", SAMPLE, "--json", *options.split())
    assert shown == "".join(LINES[number] for number in numbers)


def test_summary_by_path_and_program():
    summary = report("log", "--audit-log", SAMPLE, "--summary")
    assert (summary["events"], summary["dropped"]) == (4, 7)
    assert summary["by_path"][0] == {
        "path": "/srv/app/.env",
        "events": 2,
        "verdicts": {"missing": 2},
        "operations": {"stat": 2},
        "programs": {"cat": 1, "node": 1},
    }
    assert [each["program"] for each in summary["by_program"]] == ["node", "?", "cat"]
    text = " ".join(output("log", "--audit-log", SAMPLE, "--summary", "-n", "1").split())
    assert "By path 2 /srv/app/.env missing stat cat, node … and 2 more paths By program" in text


def test_reads_rotated_logs_in_order_and_counts_damaged_lines(tmp_path):
    damaged = ['{"version": 2}\n', "[]\n", "\0\0\0\n", '{"version": 1, "time": 3}\n', LINES[0][:50]]
    files = {"log.2": line("a"), "log.1": line("b") + "".join(damaged), "log": line("c")}
    write_tree(tmp_path, files)
    done = policyfs("log", "--audit-log", tmp_path / "log", "--json")
    assert paths(done.stdout) == ["/a", "/b", "/c"] and done.stderr.endswith("version: 5\n")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--since yesterday", "'yesterday' is no age"),
        ("-n x", "not a number"),
        ("--follow --summary", "not both"),
        ("--audit-log absent", "no such audit log"),
    ],
)
def test_bad_options_name_the_cause(options, cause):
    done = policyfs("log", *options.split())
    assert done.returncode == 2 and cause in done.stderr


def test_shows_what_a_mount_recorded_in_the_default_log(root, mount):
    assert "nothing has been logged" in policyfs("log").stderr
    run("cat", mount(write_tree(root, {".env": "A=b"})) / ".env")
    options = ("--since", "5m", "--path", ".env", "--program", "cat")
    assert f"{root}/.env" in eventually(lambda: output("log", *options, cwd=root))


def test_follow_loses_and_repeats_nothing_through_rotation_and_truncation(tmp_path):
    log, seen = tmp_path / "log", tmp_path / "seen"

    def append(text):
        with log.open("a") as file:
            file.write(text)

    def expect(names):
        eventually(lambda: seen.read_text().count("\n") >= len(names))
        assert paths(seen.read_text()) == [f"/{name}" for name in names]

    append(line("old") + line("a") + line("b")[:40])
    command = [POLICYFS, "log", "--audit-log", log, "--follow", "--json", "-n", "1"]
    with seen.open("w") as out, subprocess.Popen(command, stdout=out) as job:
        try:
            expect("a")
            job.send_signal(signal.SIGSTOP)  # so that two rotations pass unseen
            append(line("b")[40:])
            log.rename(f"{log}.1")
            append(line("c"))
            os.rename(f"{log}.1", f"{log}.2")
            log.rename(f"{log}.1")
            append(line("d") + line("e"))
            job.send_signal(signal.SIGCONT)
            expect("abcde")
            log.write_text(line("f"))
            expect("abcdef")
        finally:
            job.kill()
