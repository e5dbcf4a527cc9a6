"""Builds of Python that lack some of Linux's functions."""

import json
import os
import resource
import signal
import subprocess

import pytest

from policyfs.linux.python_builds import SUPPLIED
from tests.support import REPO, TIMEOUT, run

CONDA_PYTHON = REPO / ".tools/conda/bin/python"


@pytest.mark.skipif(not CONDA_PYTHON.exists(), reason="the set-up found no micromamba")
def test_doctor_mounts_and_runs_under_conda_forges_python():
    done = run(CONDA_PYTHON, "-m", "policyfs", "doctor", "--json")
    status = {each["name"]: each["status"] for each in json.loads(done.stdout)["checks"]}
    assert (status["mount"], status["sandbox"], done.returncode) == ("ok", "ok", 0), done.stdout


def test_the_supplied_constants_are_this_machines():
    for module, names in SUPPLIED.items():
        constants = {name: value for name, value in names.items() if name.isupper()}
        assert constants == {name: getattr(module, name) for name in constants}


def test_the_supplied_functions_work():
    own = SUPPLIED[os]
    with open(own["memfd_create"]("a"), "r+b", 0) as a, open(own["memfd_create"]("b"), "rb") as b:
        a.write(b"some text")
        assert own["copy_file_range"](a.fileno(), b.fileno(), 1 << 40, 5, 0) == 4
        assert (b.read(), os.get_inheritable(b.fileno())) == (b"text", False)
    with subprocess.Popen(["sleep", "100"]) as child, open(own["pidfd_open"](child.pid)) as pidfd:
        SUPPLIED[resource]["prlimit"](child.pid, resource.RLIMIT_NOFILE, (50, 60))
        assert SUPPLIED[resource]["prlimit"](child.pid, resource.RLIMIT_NOFILE) == (50, 60)
        SUPPLIED[signal]["pidfd_send_signal"](pidfd.fileno(), signal.SIGTERM)
        assert child.wait(TIMEOUT) == -signal.SIGTERM
    with pytest.raises(ProcessLookupError):
        own["pidfd_open"](child.pid)
