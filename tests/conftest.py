import contextlib
import itertools
import os
import signal
import threading

import pytest

from tests.support import daemon_pid, is_mounted, policyfs, run, write_levels, write_rego

MOUNT_LIFETIME = 110


def pytest_collection_modifyitems(config, items):
    if os.geteuid() != 0:
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("root")])
        items[:] = [item for item in items if not item.get_closest_marker("root")]


@pytest.fixture(autouse=True)
def own_state(tmp_path_factory, monkeypatch):
    """Each test has its own audit log and trash, and fails if a daemon logs a fault."""
    state = tmp_path_factory.mktemp("state")
    monkeypatch.setenv("XDG_STATE_HOME", str(state))
    monkeypatch.setenv("XDG_DATA_HOME", str(state / "data"))
    yield state
    log = state / "policyfs/daemon.log"
    lines = log.read_text().splitlines() if log.exists() else []
    assert not [line for line in lines if not line.startswith("policyfs: ")], "\n".join(lines)


@pytest.fixture
def root(tmp_path):
    (tmp_path / "root").mkdir()
    return tmp_path / "root"


@pytest.fixture
def mount(tmp_path):
    """mount(ROOT_OR_OPTION..., levels={pattern: level}, rego="allow if ...") -> the mountpoint."""
    numbers = itertools.count(1)

    def start(*arguments, levels=None, rego=None, at=None):
        number = next(numbers)
        mountpoint = at or tmp_path / f"mount{number}"
        if levels is not None:
            arguments += ("-c", write_levels(tmp_path / f"levels{number}.json", levels))
        if rego is not None:
            arguments += ("--rego", write_rego(tmp_path / f"policy{number}.rego", rego))
        done = policyfs("mount", *arguments, mountpoint)
        assert done.returncode == 0, done.stderr
        cleanup.callback(_unmount, mountpoint)
        # A call that a stuck daemon has taken cannot be interrupted, so this kills the daemon.
        watchdog = threading.Timer(
            MOUNT_LIFETIME, os.kill, [daemon_pid(mountpoint), signal.SIGKILL]
        )
        watchdog.start()
        cleanup.callback(watchdog.cancel)
        return mountpoint

    with contextlib.ExitStack() as cleanup:
        yield start


def _unmount(mountpoint):
    if is_mounted(mountpoint):
        run("fusermount3", "-uz", mountpoint)
