"""An interactive shell on a real terminal starts `policyfs run`, as a person would."""

import os
import re
import select
import subprocess
import termios
import time

import pytest

from tests.support import eventually

PROMPT = "outer> "
WAITING = "sh -c 'echo re\"\"ady; exec sleep 60'"


class Screen:
    def __init__(self, master):
        self.master = master
        self.unread = ""

    def type(self, keys):
        os.write(self.master, keys.encode())

    def expect(self, pattern):
        """Returns all up to the match, and consumes it."""
        deadline = time.monotonic() + 20
        while not (found := re.search(pattern, self.unread)):
            left = max(0, deadline - time.monotonic())
            assert select.select([self.master], [], [], left)[0], (pattern, self.unread)
            self.unread += os.read(self.master, 1 << 16).decode(errors="replace")
        seen, self.unread = self.unread[: found.end()], self.unread[found.end() :]
        return seen

    def enter(self, line, until=PROMPT):
        self.type(f"{line}\r")
        return self.expect(until)

    def status(self):
        return int(re.search(r"status=(\d+)", self.enter("echo status=$?"))[1])


@pytest.fixture
def screen(project):
    master, slave = os.openpty()
    termios.tcsetwinsize(master, (30, 200))
    shell = subprocess.Popen(
        ["setsid", "--ctty", "env", "--default-signal", "bash", "--norc", "--noediting", "-i"],
        cwd=project,
        env={**os.environ, "PS1": PROMPT, "TERM": "xterm"},
        **dict.fromkeys(("stdin", "stdout", "stderr"), slave),
    )
    os.close(slave)
    screen = Screen(master)
    screen.expect(PROMPT)
    yield screen
    os.close(master)
    shell.wait(20)


def test_ctrl_c_ends_the_command_and_the_script_around_it(screen):
    modes = termios.tcgetattr(screen.master)
    loop = 'bash -c \'for each in 1 2; do "$@"; echo went""on; done\' -'
    screen.enter(f"{loop} policyfs run -- {WAITING}", until="ready")
    screen.type("\x03")
    assert "wenton" not in screen.expect(PROMPT)
    assert screen.status() == 130
    assert termios.tcgetattr(screen.master) == modes


def test_ctrl_z_suspends_the_command_and_fg_resumes_it(screen):
    screen.enter("policyfs run -- sh -c 'echo re\"\"ady; read a; echo got $a'", until="ready")
    screen.type("\x1a")
    assert "Stopped" in screen.expect(PROMPT)
    screen.enter("set -b; bg", until="Stopped")  # it wants the terminal
    screen.enter("fg", until="read a")
    screen.enter("this", until="got this")
    screen.expect(PROMPT)
    assert screen.status() == 0


def test_a_shell_inside_has_job_control(screen):
    screen.enter("policyfs run -- env PS1=in'ner> ' bash --norc", until="inner> ")
    screen.enter(WAITING, until="ready")
    screen.type("\x1a")
    assert "Stopped" in screen.expect("inner> ")
    screen.enter("kill -9 %1; wait %1", until="inner> ")
    screen.enter(WAITING, until="ready")
    screen.type("\x03")
    screen.expect("inner> ")
    screen.enter("exit 5")
    assert screen.status() == 5


def test_the_window_size_follows(screen):
    script = 'trap "stty size; exit" WINCH; stty size; while :; do sleep 0.05; done'
    screen.enter(f"policyfs run -- bash -c '{script}'", until="30 200")
    termios.tcsetwinsize(screen.master, (41, 99))
    assert "41 99" in screen.expect(PROMPT)


def test_the_command_holds_no_descriptor_of_the_callers_terminal(screen):
    show = "stat -L -c device=%d:%i /dev/stdin /dev/stdout /dev/stderr"
    outside = set(re.findall(r"device=\d+:\d+", screen.enter(show)))
    inside = set(re.findall(r"device=\d+:\d+", screen.enter(f"policyfs run -- {show}")))
    assert len(outside) == len(inside) == 1
    assert outside != inside


def test_a_pipeline_keeps_its_bytes_and_its_keyboard(screen):
    assert "\n0000000   a  \\n" in screen.enter("policyfs run -- echo a | od -c")
    pager = '(stty -icanon; echo pa""ging; read -n1 key; echo key=$key; stty icanon) </dev/tty'
    screen.enter(f"policyfs run -- {WAITING} | (read; {pager})", "paging")
    screen.type("q")
    screen.expect("key=q")
    screen.type("\x03")
    screen.expect(PROMPT)


def test_a_command_in_a_pipeline_gets_the_keyboard_when_it_asks(screen):
    ask = "bash -c 'read -sp pass\"\"word: a </dev/tty; echo ${#a} letters; cat'"
    screen.enter(f"echo piped | policyfs run -- {ask} | tr a-z A-Z", until="password:")
    seen = screen.enter("hush")
    assert "4 LETTERS\r\nPIPED\r\n" in seen
    assert "hush" not in seen


def test_a_background_job_leaves_the_terminal_alone(screen, project):
    screen.enter("policyfs run -- sh -c 'touch up; until test -e go; do sleep 0.05; done' &")
    eventually((project / "up").exists)
    screen.enter("touch go; wait $!")
    assert screen.status() == 0


def test_vim_edits_suspends_and_saves(screen, project):
    screen.enter("policyfs run -- vim.tiny -u NONE notes", until='"notes"')
    screen.type("\x1a")
    assert "Stopped" in screen.expect(PROMPT)
    screen.enter("fg", until="open")
    screen.enter("Aed\x1b:wq")
    assert (project / "notes").read_text() == "opened\n"
    assert sorted(os.listdir(project)) == [".env", "notes"]
