import pytest

from tests.support import sh


@pytest.fixture
def commit(root):
    def commit_all(folder=root):
        identity = "-c user.name=a -c user.email=a@example.com"
        sh(f"git init -q; git add -Af; git {identity} commit -qm all", folder)

    return commit_all
