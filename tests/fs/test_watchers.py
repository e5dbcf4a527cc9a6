"""inotify watchers inside the mount hear of the host's changes."""

import contextlib
import itertools
import os
import queue
import signal
import subprocess
import threading

import pytest

from tests.fs.calls import opened, replace
from tests.support import POLICYFS, daemon_pid, eventually, policyfs, sh, snapshot, write_tree

EVENTS = "create,delete,modify,attrib,close_write,move,delete_self"


@contextlib.contextmanager
def lines_of(*command, **options):
    """Yields a function that returns the next line of the command's output."""
    lines = queue.SimpleQueue()
    options |= {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, **options) as process:
        reader = threading.Thread(target=lambda: [lines.put(x.strip()) for x in process.stdout])
        reader.start()
        try:
            yield lambda: lines.get(timeout=20)
        finally:
            process.terminate()
            reader.join()


@contextlib.contextmanager
def watching(host, *paths):
    """Yields a function that returns the events since its last call."""
    numbers = itertools.count()

    def heard():
        (host / (mark := f"mark{next(numbers)}")).mkdir()
        return list(itertools.takewhile(lambda line: mark not in line, iter(next_line, None)))

    with lines_of("inotifywait", "-m", "-e", EVENTS, "--format", "%e %f", *paths) as next_line:
        while "established" not in next_line():
            pass
        yield heard


CHANGES = {
    "echo more >>f": ["MODIFY f", "CLOSE_WRITE,CLOSE f"],
    "chmod 600 f": ["ATTRIB f"],
    "echo x >new": ["CREATE new", "MODIFY new", "CLOSE_WRITE,CLOSE new"],
    "ln -s f link": ["CREATE link"],
    "mkdir made": ["CREATE,ISDIR made"],
    "mv f g": ["MOVED_FROM f", "MOVED_TO g"],
    "mv d e": ["MOVED_FROM,ISDIR d", "MOVED_TO,ISDIR e"],
    "rm g": ["DELETE g"],
    "rm unseen": ["DELETE unseen"],
    "rmdir e": ["DELETE,ISDIR e"],
}


@pytest.mark.parametrize(
    "options", [[], pytest.param(["--allow-other"], marks=pytest.mark.root), ["--readonly"]]
)
def test_each_change_is_heard_once_and_the_replay_changes_nothing(mount, root, options):
    write_tree(root, {"f": "one\n", "d/": "", "unseen": ""})
    view = mount(root, *options)
    (view / "f").read_text(), os.listdir(view / "d")
    with watching(root, view) as heard:
        for change, events in CHANGES.items():
            sh(change, root)
            before = snapshot(root)
            assert heard() == events, change
            assert before.items() <= snapshot(root).items()
            assert sorted(os.listdir(view)) == sorted(os.listdir(root))
    assert snapshot(view) == snapshot(root)


def test_a_rename_is_heard_whole_when_its_halves_are_read_apart(mount, root, tmp_path, monkeypatch):
    """Linux 6.1 on one core wakes the daemon between the two. Here it reads one event at a time."""
    patch = "from policyfs.fs.disk import inotify; inotify._queued_bytes = lambda fd: 32"
    monkeypatch.setenv("PYTHONPATH", str(write_tree(tmp_path / "lib", {"sitecustomize.py": patch})))
    view = mount(write_tree(root, {"f": ""}))
    with watching(root, view) as heard:
        (root / "f").rename(root / "g")
        assert heard() == ["MOVED_FROM f", "MOVED_TO g"]


def test_the_mounts_own_changes_are_not_heard_twice(mount, root):
    view = mount(root)
    with watching(root, view) as heard:
        sh("echo x >f; mv f g; rm g", view)
        expected = ["CREATE f", "MODIFY f", "CLOSE_WRITE,CLOSE f", "MOVED_FROM f", "MOVED_TO g"]
        assert heard() == [*expected, "DELETE g"]


def test_nothing_of_a_hidden_name_is_heard(mount, root):
    write_tree(root, {".env": "TOKEN=hunter2", "a": "", "b": "", "secrets/x": "", "locked": ""})
    view = mount(root, levels={"secrets": "hidden", "*.h": "hidden", "locked": "protected"})
    with watching(root, view) as heard:
        sh("echo KEY=hunter3 >>.env; touch secrets/y x.h; echo >locked; ln .env alias", root)
        assert heard() == []
        sh("rm .env x.h -r secrets", root)
        assert heard() == []
        sh("mv a a.h", root)
        assert heard() == ["DELETE a"]
        sh("mv a.h c", root)
        assert heard() == ["CREATE c"]


def test_a_watch_on_the_file_itself_hears_that_it_was_replaced(mount, root):
    view = mount(write_tree(root, {"f": "old"}))
    with watching(root, view, view / "f") as heard:
        replace(root / "f", "new")
        assert {"MOVED_TO f", "DELETE_SELF"} <= set(heard())
    assert (view / "f").read_text() == "new"


def test_a_program_inside_a_new_folder_keeps_its_working_folder(mount, root):
    view = mount(root)
    script = f"""for n in {{1..40}}; do mkdir {root}/$n; cd {view}/$n; /bin/pwd; done | wc -l"""
    assert sh(script, root) == "40\n"


def test_a_moved_folder_is_heard_of_when_a_program_has_found_it_first(mount, root):
    view = mount(write_tree(root, {"a/d/": "", "b/": ""}))
    with watching(root, view, view / "a", view / "b") as heard, opened(view / "a/d"):
        heard()
        daemon = daemon_pid(view)
        replayer = int(sh(f"cat /proc/{daemon}/task/{daemon}/children", "/"))
        os.kill(replayer, signal.SIGSTOP)
        try:
            sh("mv a/d b/d", root)
            eventually((view / "b/d").exists)
        finally:
            os.kill(replayer, signal.SIGCONT)
        assert heard() == ["DELETE,ISDIR d", "ATTRIB,ISDIR d"]


def test_a_burst_is_heard_whole_while_the_mount_answers(mount, root):
    view = mount(write_tree(root, {"f": "x"}))
    with watching(root, view) as heard:
        for number in range(2000):
            os.mknod(root / f"n{number}")
            assert number % 100 or (view / "f").read_text() == "x"
        assert heard() == [f"CREATE n{number}" for number in range(2000)]
    assert policyfs("unmount", view).returncode == 0


def test_node_restarts_on_each_save_under_run(root):
    write_tree(root, {"main.js": "console.log(require('./part'))", "part.js": "exports.v = 0"})
    command = [POLICYFS, "run", "--no-network", "--", "node", "--watch", "main.js"]
    with lines_of(*command, cwd=root) as next_line:
        for number, save in enumerate([type(root).write_text, replace, None]):
            eventually(lambda: f"v: {number}" in next_line(), within=30)  # noqa: B023
            eventually(lambda: "Completed" in next_line())
            if save:
                save(root / "part.js", f"exports.v = {number + 1}")
