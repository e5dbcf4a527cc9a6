"""--allow-other enforces file modes for each caller."""

import errno
import json

import pytest

from policyfs.client import Mount
from tests.fs.test_watchers import watching
from tests.support import run, sh

pytestmark = pytest.mark.root


@pytest.fixture
def view(shared_folder):
    with shared_folder("allow-other") as sides:
        sides.view.chmod(0o1777)
        yield sides.view


def as_other(script, cwd):
    return run("sh", "-c", script, cwd=cwd, user=1234, group=1235, extra_groups=[1236])


def test_new_files_belong_to_the_caller(view):
    sh("mkdir -m 2770 team; chgrp 1236 team", view)
    script = "touch f team/f; mkdir d; ln -s f l; mkfifo p; stat -c %u:%g f d l p team/f"
    assert as_other(script, view).stdout.split() == ["1234:1235"] * 4 + ["1234:1236"]


def test_modes_owners_and_the_sticky_bit_are_enforced(view):
    sh("echo S >private; chmod 600 private; mkdir -m 700 d; echo S >d/f; cat d/f private", view)
    for attempt in ("cat private", "cat d/f", "rm -f private", "chmod 666 private", "mv d e"):
        done = as_other(attempt, view)
        assert done.returncode and not done.stdout, attempt


@pytest.mark.parametrize("change", ["echo >>f", "echo >f", "truncate -s 1 f"])
def test_another_users_write_clears_the_set_id_bits(view, change):
    sh("echo text >f; chmod 6777 f", view)
    assert as_other(f"{change} && stat -c %A f", view).stdout == "-rwxrwxrwx\n"


def test_acls_are_enforced_and_inherited(view):
    sh("mkdir d; setfacl -dm u:1234:rw,o::- d; echo text >d/f", view)
    assert as_other("echo more >>d/f; cat d/f", view).stdout == "text\nmore\n"


def test_only_the_mounts_own_user_gets_many_listings_at_once(view):
    sh("mkdir -m 700 d; touch d/private", view)
    with Mount(str(view.parent)) as mount:
        question = f'["listings","{mount.roots[0].path}/{view.name}",null,null,null]'
    script = f"getfattr --only-values -n 'system.policyfs.ask.{question}' ."
    assert "private" in run("sh", "-c", script, cwd=view).stdout
    assert json.loads(as_other(script, view).stdout)["errno"] == errno.EPERM


def test_an_acl_still_holds_after_a_change_by_the_host_was_replayed(shared_folder):
    with shared_folder("allow-other") as (host, view):
        sh("chmod 755 .; echo S >f; chown 999:1235 f; chmod 600 f; setfacl -m u:555:rw f", host)
        with watching(host, view) as heard:
            sh("echo more >>f", host)
            assert "CLOSE_WRITE,CLOSE f" in heard()
        assert "Permission denied" in as_other("cat f", view).stderr
