"""One mount for each option set, shared by all tests; each test gets a folder of its own in it."""

import contextlib
import functools
import tempfile
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.fs.daemons import killed_after, serving
from tests.support import write_levels, write_rego

OPTION_SETS = [
    "default",
    "policy",
    "uncached",
    "several-roots",
    pytest.param("allow-other", marks=pytest.mark.root),
]


class Sides(NamedTuple):
    host: Path
    view: Path


def _arguments(option_set, base):
    match option_set:
        case "policy":
            rules = {"secrets": "hidden", "*/conf/*.yml": "protected", "**/*.ro": "read_only"}
            rego = write_rego(base / "p.rego", f'allow if startswith(input.path, "{base}/root")')
            return ["-c", write_levels(base / "levels.json", rules), "--rego", rego, "--audit=all"]
        case "uncached":  # nothing may be kept when the policy reads the clock
            return ["--rego", write_rego(base / "p.rego", "allow if time.now_ns() > 0")]
        case "several-roots":
            (base / "other").mkdir()
            return ["other"]
        case "allow-other":
            return ["--allow-other", "--outside-symlinks"]
    return []


@pytest.fixture(scope="session")
def shared_folder(tmp_path_factory):
    """shared_folder(OPTION_SET) -> a context with a new folder, on the host and in the mount."""

    @functools.cache
    def daemon(option_set):
        base = tmp_path_factory.mktemp(option_set)
        (base / "root").mkdir()
        return daemons.enter_context(serving(base, "root", *_arguments(option_set, base)))

    @contextlib.contextmanager
    def new_folder(option_set):
        process, view, base = daemon(option_set)
        host = Path(tempfile.mkdtemp(dir=base / "root"))
        with killed_after(100, process.pid):
            yield Sides(host, view / ("root" if option_set == "several-roots" else "") / host.name)

    with contextlib.ExitStack() as daemons:
        yield new_folder


@pytest.fixture(params=["plain", *OPTION_SETS])
def folder(request, shared_folder, tmp_path):
    """Any folder. The plain one shows that a test expects what Linux really does."""
    if request.param == "plain":
        yield tmp_path
    else:
        with shared_folder(request.param) as sides:
            yield sides.view


@pytest.fixture(params=["default", "policy"])
def sides(request, shared_folder):
    with shared_folder(request.param) as both:
        yield both
