"""Tiny benchmarks. They assert what is reported and what is caught, never a time."""

import json
import math
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from tests.plain_user import as_plain_user
from tests.support import POLICYFS, REPO, TIMEOUT, eventually, policyfs

TINY = ("--files", "30", "--megabytes", "1", "--runs", "1")
PEERS = ["disk", "bindfs", "fuse-overlayfs"]
OURS = ["policyfs", "no-rego"]


@pytest.fixture
def scratch(tmp_path):
    """However the benchmark ends, it leaves no file, mount or process."""
    folder = tmp_path / "scratch space"
    folder.mkdir()
    yield folder
    assert not os.listdir(folder)
    assert str(tmp_path) not in Path("/proc/self/mountinfo").read_text(errors="replace")
    eventually(lambda: not processes_naming(folder))


def processes_naming(folder):
    def names_it(command_line):
        try:
            return bytes(folder) in command_line.read_bytes()
        except OSError:  # it has just ended
            return False

    return [each for each in Path("/proc").glob("[0-9]*/cmdline") if names_it(each)]


def bench(scratch, *arguments, **options):
    return policyfs("bench", *TINY, "--folder", scratch, *arguments, timeout=110, **options)


def tables(done):
    assert done.returncode == 0, done.stderr
    return {table["name"]: table for table in json.loads(done.stdout)["tables"]}


def columns_by_row(table):
    return {row["name"]: sorted(row["medians"]) for row in table["rows"]}


def with_program(folder, name, script):
    """An environment in which `name` is the script, and $real the program that it stands for."""
    (folder / name).write_text(f"#!/bin/bash\nreal={shutil.which(name)}\n{script}\n")
    (folder / name).chmod(0o755)
    return {**os.environ, "PATH": f"{folder}:{os.environ['PATH']}"}


def test_every_workload_runs_on_every_peer(scratch):
    done = bench(scratch, "--runs", "2", "--json")
    table = tables(done)["mount"]
    names = "rg-first rg-again find git-status untar-rm python build read write write-4k"
    assert columns_by_row(table) == dict.fromkeys(names.split(), sorted([*PEERS, *OURS]))
    for row in table["rows"]:
        ours, theirs = row["samples"]["policyfs"], row["samples"]["bindfs"]
        assert len(ours) == len(theirs) == 2
        assert row["ratios"]["bindfs / policyfs"] == pytest.approx(sum(theirs) / sum(ours))
    product = math.prod(row["ratios"]["bindfs / policyfs"] for row in table["rows"])
    assert table["geometric_means"]["bindfs / policyfs"] == pytest.approx(product ** (1 / 10))
    assert json.loads(done.stdout)["machine"]["kernel"] == os.uname().release
    assert "mount: 50%" in done.stderr


def test_the_policy_suite_prints_a_plain_table_in_a_pipe(scratch):
    done = bench(scratch, "policy", "--workloads", "untar-rm,find")
    assert done.returncode == 0, done.stderr
    heading, *rows = done.stdout.split("\n\n")[0].splitlines()[1:]
    assert "50 rules / no rules" in heading
    assert "1000 rules / 50 rules" in heading
    assert [(row.split()[0], len(row.split())) for row in rows] == [
        ("find", 7),
        ("untar-rm", 7),
        ("geo.", 4),
    ]
    assert "\x1b" not in done.stdout + done.stderr


def test_real_tools_run_on_every_target_and_their_requests_are_counted(scratch, tmp_path):
    offline = with_program(tmp_path, "npm", "echo no network >&2; exit 1")
    names = "git-status,git-checkout,git-add,git-clone,npm,build,rg,remove"
    options = ("--workloads", names, "--cache", tmp_path / "cache", "--json")
    done = bench(scratch, "tools", *options, env=offline)
    found = tables(done)
    rows = columns_by_row(found["tools"])
    assert len(rows) == 10
    assert all(columns == sorted([*PEERS, "mount", "run"]) for columns in rows.values())
    (note,) = json.loads(done.stdout)["notes"]
    assert note.startswith("left out npm") and note.endswith("no network")

    above = {
        name: sum(row["medians"][name] - row["medians"]["disk"] for row in found["tools"]["rows"])
        for name in ("run", "bindfs", "fuse-overlayfs")
    }
    wanted = above.pop("run") / min(above.values())
    assert found["tools-total"]["rows"][1]["ratios"]["run / better peer"] == pytest.approx(wanted)
    for table in ("requests-mount", "requests-run"):
        requests = {row["name"]: row["medians"] for row in found[table]["rows"]}
        assert requests["rg, first"]["open"] == 7  # the files of the clone
        assert requests["rg, first"]["unlink"] == 0
        assert requests["rm -rf"]["unlink"] > 7


def test_a_real_tool_that_loses_a_file_is_reported(scratch, tmp_path):
    script = '$real "$@" && if [[ $* == *" clone "* ]]; then rm "${@: -1}/.gitignore"; fi'
    options = ("--workloads", "git-clone", "--peers", "none")
    done = bench(scratch, *options, env=with_program(tmp_path, "git", script))
    assert (done.returncode, done.stdout) == (1, "")
    assert "git-clone on mount" in done.stderr
    assert ".gitignore" in done.stderr


def test_the_scale_suite_covers_every_size_and_command(scratch):
    found = tables(bench(scratch, "scale", "--files", "10", "--million", "--json"))
    sizes = sorted(["10", "100", "100 flat", "1,000"])
    rows = ["mount-time", "walk, per file", "memory after it"]
    assert columns_by_row(found["scale"]) == dict.fromkeys(rows, sizes)
    commands = [row["name"].split()[0].rstrip(",") for row in found["commands"]["rows"]]
    assert commands == ["mount-time", "run", "check", "idle"]


def test_the_mcp_suite_runs_beside_the_reference_server(scratch):
    path = f"{REPO}/.tools/bin:{os.environ['PATH']}"
    found = tables(bench(scratch, "mcp", "--json", env={**os.environ, "PATH": path}))
    rows = columns_by_row(found["mcp"])
    for row in ("grep_files, first", "grep_files, again"):
        assert rows.pop(row) == ["policyfs", "rg on a mount"]
    assert {row.partition(",")[0] for row in rows} == {
        *("first answer", "read_text_file", "write_file", "search_files", "directory_tree")
    }
    assert all(columns == ["policyfs", "reference"] for columns in rows.values())
    assert columns_by_row(found["mcp-http"])["throughput"] == ["20 identities", "one identity"]


@pytest.mark.parametrize(
    ("workload", "program", "script", "complaint"),
    [
        ("find", "find", '$real "$@" | tail -n +2', "what find's output lacks"),
        ("write", "dd", '$real "$@" conv=swab', "differ"),
    ],
)
def test_a_wrong_result_is_reported_instead_of_a_time(
    scratch, tmp_path, workload, program, script, complaint
):
    done = bench(scratch, "--workloads", workload, env=with_program(tmp_path, program, script))
    assert (done.returncode, done.stdout) == (1, "")
    assert f"{workload} on policyfs" in done.stderr
    assert complaint in done.stderr


def test_a_peer_that_cannot_mount_is_reported_in_its_own_words(scratch, tmp_path):
    script = '[ "$1" = --version ] || { echo no device >&2; exit 1; }'
    done = bench(scratch, "--workloads", "git-status", env=with_program(tmp_path, "bindfs", script))
    assert done.returncode == 1
    assert "bindfs did not mount: no device" in done.stderr


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption_inside_a_workload_leaves_nothing(scratch, tmp_path, ending):
    script = f"touch {tmp_path}/started; sleep 100"
    command = [POLICYFS, "--bench", *TINY, "--folder", scratch, "--workloads", "git-status"]
    environment = with_program(tmp_path, "git", f'[ "$1" = status ] || exec $real "$@"; {script}')
    with subprocess.Popen(command, env=environment) as process:
        eventually((tmp_path / "started").exists, within=TIMEOUT)
        process.send_signal(ending)
        assert process.wait(TIMEOUT) == 130


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["speed"], "'speed' is not one of mount,"),
        (["--peers", "sshfs"], "'sshfs' is not one of disk,"),
        (["mcp", "--workloads", "find"], "find is not a workload of mcp"),
        (["--runs", "0"], "--runs: must be from 1"),
        (["--reference", "absent-server"], "absent-server is not a program"),
        (["--folder", "absent"], "absent is not a folder"),
    ],
)
def test_a_bad_option_is_named(scratch, arguments, cause):
    done = bench(scratch, *arguments)
    assert done.returncode == 2
    assert cause in done.stderr


def test_it_needs_no_root(tmp_path):
    command = f"policyfs bench {' '.join(TINY)} --workloads git-status,untar-rm --folder . --json"
    found = tables(as_plain_user(command, tmp_path))
    assert columns_by_row(found["mount"])["untar-rm"] == sorted([*PEERS, *OURS])
    assert not os.listdir(tmp_path)
