import pytest

from tests.policy.servers import ScriptedServer


@pytest.fixture
def server():
    with ScriptedServer() as running:
        yield running
