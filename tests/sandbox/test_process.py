"""Exit status, signals, streams, and what is left afterwards."""

import os
import signal
from pathlib import Path

import pytest

from tests.sandbox.helpers import descendants, output, process_state, running
from tests.support import POLICYFS, TIMEOUT, eventually, policyfs, run, sh, snapshot


@pytest.mark.parametrize(
    ("script", "status"),
    [("exit 7", 7), ("exit 143", 143), ("kill $$", -signal.SIGTERM), ("kill -9 $$", -9)],
)
def test_the_status_is_the_commands_own(sandboxed, script, status):
    done = sandboxed(script)
    assert (done.returncode, done.stderr) == (status, "")


@pytest.mark.parametrize(("command", "status"), [("no-such-program", 127), ("./notes", 126)])
def test_a_command_that_cannot_start_exits_as_in_a_shell(project, command, status):
    done = policyfs("run", "--", command, cwd=project)
    assert done.returncode == status
    assert command in done.stderr


def test_arguments_and_environment_arrive_unchanged(project):
    words = ["--", "", "a b", "$HOME", "\n", os.fsdecode(b"\xff")]
    environment = {"PATH": os.environ["PATH"], "ODD": "a=b\n", "PWD": str(project)}
    environment |= {name: os.environ[name] for name in ("HOME", "XDG_STATE_HOME")}
    options = {"cwd": project, "env": environment, "errors": "surrogateescape"}
    printed = output(policyfs("run", "--", "printf", "%s|", *words, **options))
    assert printed == "|".join([*words, ""])
    listed = output(policyfs("run", "--", "env", "-0", **options)).split("\0")[:-1]
    assert dict(each.split("=", 1) for each in listed) == environment


def test_ignored_and_blocked_signals_are_as_outside(project):
    show = "grep -E '^Sig(Ign|Blk)' /proc/self/status"
    for prefix in ("", "trap '' HUP INT;"):
        assert sh(f"{prefix} {POLICYFS} run -- {show}", project) == sh(f"{prefix} {show}", project)


def test_pipes_behave_as_without_it(project, sandboxed):
    data = os.urandom(1 << 20)
    done = sandboxed("cat; echo error >&2", input=data, text=False)
    assert (done.stdout, done.stderr) == (data, b"error\n")
    script = f"{POLICYFS} run -- yes | head -1; echo ${{PIPESTATUS[0]}}"
    assert run("bash", "-c", script, cwd=project).stdout == "y\n141\n"


def test_redirected_files_behave_as_without_it(tmp_path, project):
    (tmp_path / "big").write_bytes(data := os.urandom(3 << 20))
    (tmp_path / "lines").write_text("one\ntwo\n")
    script = f"""
        {POLICYFS} run -- cat <../big >../copy
        {POLICYFS} run -- sh -c 'echo a; echo b >&2; echo c' >../both 2>&1
        {{ {POLICYFS} run -- sh -c 'read line; echo "in $line"'; cat; }} <../lines
        {POLICYFS} run -- cat <&-"""
    assert sh(script, project) == "in one\ntwo\n"
    assert (tmp_path / "copy").read_bytes() == data
    assert (tmp_path / "both").read_text() == "a\nb\nc\n"


def test_closed_output_streams_do_no_harm(project):
    (project / ".hg").mkdir()  # the daemon has something to say
    script = f"{POLICYFS} run -- echo ran 2>&- && {POLICYFS} run -- echo lost >&-"
    assert sh(script, project) == "ran\n"


def test_output_that_cannot_be_saved_is_an_error(project):
    done = run("bash", "-c", f"{POLICYFS} run -- echo lost 1<notes", cwd=project)
    assert done.returncode == 1
    assert "standard output" in done.stderr


@pytest.mark.parametrize("name", ["TERM", "INT", "HUP", "USR1"])
def test_signals_reach_the_command(project, name):
    with running(f"trap 'exit 9' {name}; echo ready; sleep 60 & wait", cwd=project) as process:
        process.send_signal(signal.Signals[f"SIG{name}"])
        assert process.wait(TIMEOUT) == 9


@pytest.mark.parametrize("victim", ["nobody", "policyfs", "bwrap", "everyone"])
def test_nothing_is_left_behind(project, victim):
    before = snapshot(project)
    with running("setsid sleep 60 & echo ready; read", cwd=project) as process:
        family = descendants(process.pid)
        daemon, bwrap = family[0], next(p for p in family if name_of(p) == "bwrap")
        private = Path(f"/tmp/policyfs-{os.geteuid()}")
        eventually(lambda: not [*private.glob(f"run-{daemon}-*")])
        victims = {"policyfs": [process.pid], "bwrap": [bwrap], "everyone": [daemon, process.pid]}
        for pid in victims.get(victim, []):
            os.kill(pid, signal.SIGKILL)
        process.communicate("\n" if victim == "nobody" else None, TIMEOUT)
        eventually(lambda: all(process_state(pid) == "Z" for pid in family))
    assert f"run-{daemon}-" not in Path("/proc/self/mountinfo").read_text(errors="replace")
    assert snapshot(project) == before


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_daemon_holds_up_no_end(project, number):
    script = "exec 3>>notes; echo ready; read; echo asking; cat notes; read"
    with running(script, cwd=project) as process:
        family = descendants(process.pid)
        daemon = family[0]
        os.kill(daemon, signal.SIGSTOP)
        try:
            eventually(lambda: process_state(daemon) == "T")
            print(file=process.stdin, flush=True)
            assert process.stdout.readline() == "asking\n"
            process.send_signal(number)
            assert process.wait(TIMEOUT) == -number
            eventually(lambda: all(process_state(pid) == "Z" for pid in family))
        finally:
            if process_state(daemon) == "T":
                os.kill(daemon, signal.SIGKILL)


def test_it_starts_on_a_kernel_without_close_range(tmp_path, project):
    lacking = ("-e", "trace=close_range", "-e", "inject=close_range:error=ENOSYS")
    command = ("timeout", "-sKILL", "30", POLICYFS, "run", "--", "ls", "/proc/self/fd")
    done = run(
        "strace", "-f", "--seccomp-bpf", "-o", tmp_path / "calls", *lacking, *command, cwd=project
    )
    assert output(done) == "0\n1\n2\n3\n"


def name_of(pid):
    return Path(f"/proc/{pid}/comm").read_text().strip()


def test_the_roots_close_when_the_daemon_dies(project):
    with running("echo ready; read; cat notes .env; echo x >new", cwd=project) as process:
        daemon = descendants(process.pid)[0]
        os.kill(daemon, signal.SIGKILL)
        eventually(lambda: process_state(daemon) == "Z")
        out, errors = process.communicate("\n", TIMEOUT)
    assert out == ""
    assert "daemon died" in errors
    assert not (project / "new").exists()
