"""Full disks, other devices, damage, planted links, closed folders, and two runs at once."""

import os
import random
import shutil
import tempfile
import time
from pathlib import Path

import pytest

from policyfs.journal import runs
from tests.fs.test_case_folding import exfat  # noqa: F401
from tests.journal.conftest import end
from tests.journal.trees import Agent, plant, state
from tests.plain_user import as_plain_user, in_namespaces
from tests.support import POLICYFS, policyfs, sh, write_tree


@pytest.mark.root
def test_a_full_disk_refuses_the_change_and_says_why(root, own_state):
    write_tree(root, {"small": "kept\n", "medium": b"m" * 200_000, "large": b"l" * (3 << 20)})
    before = state(root)
    script = f"""
        head -c 980k /dev/zero > {own_state}/filler
        {POLICYFS} run -- bash -c 'echo x > small
            for name in medium large; do rm $name; echo x > $name; mv small $name; done
            for n in $(seq 3000); do mkdir made-$n || break; done'
        test $(cat small) = x && test $(ls | wc -l) -lt 3000 && wc -c medium large
        rm {own_state}/filler; mount -o remount,size=4m {own_state}
        {POLICYFS} undo --yes"""
    tmpfs = [["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", own_state]]
    done = in_namespaces(tmpfs, ["bash", "-c", script], keep=root, cwd=root, input="")
    assert done.returncode == 0, done.stderr
    assert " 200000 medium\n3145728 large\n" in done.stdout
    assert done.stderr.count("could not be saved") == 1
    assert done.stderr.count("No space left on device") == 8
    assert state(root) == before


def test_a_state_folder_on_another_device(root, mount, owner, monkeypatch):
    rng = random.Random(7)
    before = state(plant(root, rng))
    with tempfile.TemporaryDirectory(dir="/dev/shm") as elsewhere:
        assert os.stat(elsewhere).st_dev != root.stat().st_dev
        monkeypatch.setenv("XDG_STATE_HOME", elsewhere)
        agent = Agent(root, mount("--undo", root), rng)
        for _ in range(30):
            agent.step()
        agent.finish()
        sh("rm -r -- *", agent.mounted)
        end(agent.mounted)
        owner("undo", "--yes")
    assert state(root) == before


def test_two_runs_at_once_are_undone_apart(root, mount, owner):
    before = state(write_tree(root, {"one": "1\n", "two": "2\n", "both": "0\n"}), False)
    first, second = mount("--undo", root), mount("--undo", root)
    sh("rm one; echo first >> both", first)
    sh("rm two; echo second >> both", second)
    later, earlier = (run.id for run in runs.of_project(root))
    assert "second" not in owner("diff", "--run", earlier).stdout

    assert "both is left alone" in owner("undo", "-y", "--run", earlier, status=1).stderr
    assert sh("ls; cat both", root) == "both\none\n0\nfirst\nsecond\n"
    owner("undo", "-y", "--run", later)
    owner("undo", "-y", "--run", earlier)
    assert state(root, False) == before


def _garble(path, text):
    content = path.read_bytes()
    assert text in content
    path.write_bytes(content.replace(text, text.upper(), 1))


@pytest.mark.parametrize(
    ("damage", "message", "lost"),
    [
        (lambda run: _garble(run / "log", b'"remove","gone"'), "is damaged", "gone"),
        (lambda run: _garble(run / "log", b'"image"'), "is damaged", "edited"),
        (lambda run: _garble(run / "images", b"was edited"), "image in the journal is", "edited"),
        (lambda run: (run / "files/0/1").unlink(), "image in the journal is missing", "gone"),
        (lambda run: os.truncate(run / "log", (run / "log").stat().st_size - 9), "end is", "last"),
    ],
)
def test_a_damaged_journal_is_named_and_the_rest_restored(
    root, agent, owner, damage, message, lost
):
    names = ["edited", "gone", "other", "last"]
    write_tree(root, {name: f"was {name}" for name in names})
    agent("echo new > edited; rm gone; echo new > other; rm last")
    damage(Path(runs.of_project(root)[0].folder))
    assert message in owner("undo", "--yes", status=1).stderr
    expected = {name: f"was {name}" for name in names if name != lost}
    expected |= {"edited": "new\n"} if lost == "edited" else {}
    assert {path.name: path.read_text() for path in root.iterdir()} == expected


def test_a_run_that_cannot_be_read_is_not_passed_over(root, agent, owner):
    agent("touch first")
    agent("touch second")
    about = Path(runs.of_project(root)[0].folder, "run.json")
    about.write_text(about.read_text().replace('"version": 1', '"version": 2'))
    assert "a newer policyfs" in owner("undo", "--yes", status=2).stderr
    about.write_text("{")
    owner("undo", "--yes")
    assert os.listdir(root) == ["first"]


def test_a_large_log_is_emptied_while_it_grows(root, mount, owner):
    before = state(write_tree(root, {"log": b"x" * (20 << 20)}))
    mounted = mount("--undo", root)
    sh("while :; do echo line; done >> log & sleep 0.1; : > log; kill $!", mounted)
    end(mounted)
    owner("undo", "--yes")
    assert state(root) == before


@pytest.mark.parametrize("path", [[], ["src/deep/file"]])
def test_a_link_in_a_folders_place_is_not_followed(root, tmp_path, agent, owner, path):
    before = state(write_tree(root, {"src/deep/file": "inside\n"}), False)
    outside = write_tree(tmp_path / "outside", {"deep/file": "outside\n", "deep/made": "outside\n"})
    untouched = state(outside)
    agent(f"touch src/deep/made; rm -r src; ln -s {outside} src")
    assert "outside\n" not in owner("diff").stdout.replace(f"{outside}\n", "")
    owner("undo", "--yes", *path)
    assert (state(root, False), state(outside)) == (before, untouched)


def test_a_link_of_a_later_run_is_not_followed_by_force(root, tmp_path, agent, owner):
    write_tree(root, {"src/file": "inside\n"})
    outside = write_tree(tmp_path / "outside", {"file": "outside\n", "made": "outside\n"})
    untouched = state(outside)
    agent("echo x > src/file; touch src/made")
    shutil.rmtree(root / "src")
    (root / "src").symlink_to(outside)
    assert "its folder is gone" in owner("undo", "--yes", "--force", status=1).stderr
    assert state(outside) == untouched


def test_a_plain_user_undoes_closed_folders_and_files(root):
    write_tree(root, {"p/fixed/file": "a\n", "p/open/file": "b\n", "p/locked": "c\n"})
    listing = "find . -printf '%p %m %T@\\n' | sort; cat fixed/file open/file locked"
    done = as_plain_user(
        f"""set -e; cd p; chmod 555 fixed; chmod 444 locked; ({listing}) > ../before
        policyfs run -- bash -ec 'chmod 755 fixed; rm fixed/file; chmod 555 fixed
            chmod 644 locked; echo x > locked; chmod 0 locked; chmod 0 open/file; rm -f open/file
            mkdir -p open/cache/module; touch open/cache/module/f; chmod -R a-w open; chmod 0 open'
        policyfs undo --yes; ({listing}) | diff ../before -""",
        root,
        input="",
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.root
def test_a_volume_that_folds_case(exfat, mount, owner):  # noqa: F811
    write_tree(exfat, {"notes": "mine\n", "src/a": "a\n", "gone": "g\n"})
    listing = "find . | sort; cat notes src/a gone"
    before, mounted = sh(listing, exfat), mount("--undo", exfat)
    # For a second, this driver remembers each spelling of a name that has gone.
    sh("mv notes x; mv src y; rm gone", mounted)
    time.sleep(1.1)
    sh("mv x NOTES; mv y Src; echo x >> Src/a; echo > GONE", mounted)
    end(mounted)
    if policyfs("undo", "--yes", cwd=exfat).returncode:
        time.sleep(1.1)
        owner("undo", "--yes")
    assert sh(listing, exfat) == before


def test_a_path_longer_than_the_kernel_takes(root, agent, owner):
    descend = f"for n in $(seq 25); do mkdir -p {'d' * 200}; cd {'d' * 200}; done"
    sh(f"{descend}; echo deep > file", root)
    agent("rm -r d*")
    owner("undo", "--yes")
    assert sh(f"{descend}; cat file", root) == "deep\n"
