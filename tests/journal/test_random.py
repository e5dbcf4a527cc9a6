"""Random changes through a real mount. The model is a twin of the tree that gets only the owner's
edits, and so is what an undo must give."""

import contextlib
import os
import random
import signal
import stat
import sys
import threading

import pytest

from policyfs.journal import runs
from policyfs.journal.undo import undo
from policyfs.linux.paths import is_within
from policyfs.owner.changes import Report
from tests.journal.conftest import end
from tests.journal.trees import OWNERS, Agent, copy, plant, state, text
from tests.support import daemon_pid, run

SEEDS = range(*map(int, os.environ.get("POLICYFS_SEEDS", "0:3").split(":")))


def contents(top):
    """What a patch can say."""
    return {
        name: (facts["content"], int(facts["mode"], 8) & 0o170100)
        for name, facts in state(top).items()
        if facts["content"] is not None
    }


class Owner:
    def __init__(self, root, twin, rng):
        self.root, self.twin, self.rng = root, twin, rng
        self.untouched = {path: path.lstat() for path in sorted(root.iterdir()) if path.is_file()}

    def edit_own_work(self):
        """A file of the owner's own, or one that the run has not yet touched."""
        fresh = [
            path.name
            for path, then in self.untouched.items()
            if os.path.lexists(path) and path.lstat().st_ctime_ns == then.st_ctime_ns
            if then.st_nlink == 1
        ]
        name, data = self.rng.choice([f"{OWNERS}1", f"{OWNERS}2", *fresh]), text(self.rng)
        for top in (self.root, self.twin):
            with open(top / name, "ab") as file:
                file.write(data)
        os.utime(self.twin / name, ns=(0, (self.root / name).stat().st_mtime_ns))

    def edit_the_runs_work(self, agent):
        """A file that the run rewrites first, so that the journal has all of it."""
        agent.done.append(["the owner edits"])
        path = agent.file()
        real = self.root / path.relative_to(agent.mounted)
        if real.stat().st_nlink > 1:
            return None
        path.write_bytes(text(self.rng))
        os.getxattr(agent.mounted, "system.policyfs.info")  # the close has arrived
        real.write_bytes(b"the owner's version\n" * self.rng.randrange(1, 9))
        return real


def play(root, tmp_path, mount, seed, interferes=False):
    rng = random.Random(seed)
    twin = copy(plant(root, rng), tmp_path / "twin")
    mounted = mount("--undo", root)
    agent, owner = Agent(root, mounted, rng), Owner(root, twin, rng)
    for _ in range(rng.choice([10, 40, 120])):
        agent.step()
        if rng.random() < 0.1:
            owner.edit_own_work()
        if interferes and rng.random() < 0.1:
            with contextlib.suppress(IndexError):
                owner.edit_the_runs_work(agent)
    agent.finish()
    print(*(" ".join(map(ascii, each)) for each in agent.done), sep="\n")
    return rng, twin, agent, owner


def times_of_subfolders(top):
    facts = state(top)
    facts["."]["mtime"] = None  # the owner has made files there
    return facts


@pytest.mark.parametrize("seed", SEEDS)
def test_undo_gives_the_model_and_can_be_undone(root, tmp_path, mount, seed):
    _, twin, agent, _ = play(root, tmp_path, mount, seed)
    end(agent.mounted)
    (recorded,), after = runs.of_project(root), state(root)

    report, patched = Report(recorded), copy(twin, tmp_path / "patched")
    diffs = [report.diff(change, binary=True) for change in report.changes]
    assert not [diff.note for diff in diffs if diff.note]
    if is_plain(report, twin):
        patch = b"".join(diff.patch for diff in diffs)
        applied = run("git", "apply", "--allow-empty", input=patch, cwd=patched, text=False)
        assert applied.returncode == 0, applied.stderr
        assert contents(patched) == contents(root)

    outcome = undo(recorded)
    assert (outcome.left, outcome.damage) == ([], [])
    assert times_of_subfolders(root) == times_of_subfolders(twin)
    assert not undo(recorded).steps
    assert not undo(runs.find(outcome.run)).left
    assert state(root) == after
    assert not undo(recorded).left
    assert times_of_subfolders(root) == times_of_subfolders(twin)


def is_plain(report, twin):
    """Git knows no hard links, pipes or empty folders, so a change to those needs no patch."""
    items = [item for c in report.changes for s in c.spans for item in (s.before, s.after) if item]
    return not any(
        stat.S_ISFIFO(item.last.mode) or (item.first.is_file and item.first.links > 1)
        for item in items
    ) and not any((twin / c.name).is_dir() and not c.is_folder for c in report.changes)


@pytest.mark.parametrize("seed", SEEDS)
def test_undo_of_some_paths_leaves_the_others(root, tmp_path, mount, seed):
    rng, twin, agent, _ = play(root, tmp_path, mount, 1000 + seed)
    if seed % 2:  # else the run goes on
        end(agent.mounted)
    (recorded,), wanted = runs.of_project(root), state(twin)
    changes = Report(recorded).changes
    for change in rng.sample(changes, min(3, len(changes))):
        before = state(root)
        outcome = undo(recorded, [change.path])
        print("undo", change.name, outcome)
        assert not outcome.left
        now, stepped = state(root), {os.path.relpath(path, root) for _, path in outcome.steps}
        for name in {*now, *wanted, *before}:
            facts = [each.get(name, {}) for each in (now, wanted, before)]
            got, old, previous = ((each.get("content"), each.get("mode")) for each in facts)
            if is_within(name, change.name):
                assert got == old, name
            elif name not in stepped and all((each.get("links") or [1])[0] == 1 for each in facts):
                assert got == previous, name
    assert not undo(recorded).left
    assert contents(root) == contents(twin)
    assert state(root).keys() == wanted.keys()


@pytest.mark.parametrize("seed", SEEDS)
def test_the_owners_version_stays_unless_forced(root, tmp_path, mount, seed):
    _, twin, agent, owner = play(root, tmp_path, mount, 2000 + seed, interferes=True)
    edited = None
    while not edited:
        agent.step()
        agent.finish()
        edited = owner.edit_the_runs_work(agent)
    end(agent.mounted)
    (recorded,), version = runs.of_project(root), edited.read_bytes()
    if seed % 2:
        assert str(edited) in dict(undo(recorded).left)
        assert edited.read_bytes() == version
    assert not undo(recorded, force=True).left
    assert state(root, folder_times=False) == state(twin, folder_times=False)


def undo_until_killed(recorded, calls):
    """In a child that dies at its nth system call. Says whether it did."""

    def count(_frame, event, function):
        nonlocal calls
        if event == "c_call" and function.__module__ == "posix" and "fs" not in function.__name__:
            calls -= 1
            if not calls:
                os.kill(os.getpid(), signal.SIGKILL)

    if not (child := os.fork()):
        try:
            undo(recorded, progress=lambda *_: sys.setprofile(count))
        finally:
            os._exit(0)
    return os.WIFSIGNALED(os.waitpid(child, 0)[1])


@pytest.mark.parametrize("seed", SEEDS)
def test_after_kills_of_the_daemon_and_of_undo_the_state_is_exact(root, mount, seed):
    rng = random.Random(3000 + seed)
    before = state(plant(root, rng))
    mounted = mount("--undo", root)
    agent, pid = Agent(root, mounted, rng), daemon_pid(mounted)
    for _ in range(20):
        agent.step()
    agent.acts.remove(agent.act_map)  # a mapping that loses its daemon would kill the test
    killer = threading.Timer(rng.random() / 20, os.kill, [pid, signal.SIGKILL])
    killer.start()
    with pytest.raises(OSError, match=r"not connected|connection abort"):
        while True:
            agent.step()
    killer.join()
    while agent.held:
        with contextlib.suppress(OSError):
            os.close(agent.held.pop())
    run("fusermount3", "-uz", mounted)
    print(*(" ".join(map(ascii, each)) for each in agent.done), sep="\n")

    (recorded,) = runs.of_project(root)
    kills = [undo_until_killed(recorded, rng.randrange(1, 150)) for _ in range(5)]
    assert kills[0]
    outcome = undo(recorded)
    assert (outcome.left, outcome.damage) == ([], [])
    assert state(root) == before
