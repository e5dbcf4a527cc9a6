import contextlib
import tempfile
from pathlib import Path

import pytest

from tests.mcp.clients import served, state_in
from tests.support import write_levels

LEVELS = {"*read_only*": "read_only", "*protected*": "protected", "*hidden*": "hidden"}


@pytest.fixture(scope="package")
def shared(tmp_path_factory):
    """The folder of the server that most tests share. A name there says its own level."""
    folder = tmp_path_factory.mktemp("shared")
    (folder / "root").mkdir()
    write_levels(folder / "levels.json", LEVELS)
    return folder


@pytest.fixture(scope="package")
def server(shared):
    env = state_in(shared / "state")
    with served(shared / "root", "-c", shared / "levels.json", env=env) as session:
        yield session


@pytest.fixture
def here(shared):
    """An empty folder in the shared server's root."""
    return Path(tempfile.mkdtemp(dir=shared / "root"))


@pytest.fixture
def serve():
    with contextlib.ExitStack() as running:
        yield lambda *arguments, **options: running.enter_context(served(*arguments, **options))
