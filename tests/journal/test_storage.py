"""What the journal keeps, for how long, and in which format."""

import json
import os
import time
from pathlib import Path

from policyfs.fs.disk.journaled_store import JournaledStore
from policyfs.fs.disk.store import Store
from policyfs.journal import retention, runs
from policyfs.journal.recent import Recent
from policyfs.owner.changes import WITHHELD, Report
from policyfs.policy.options import Options
from tests.journal.conftest import end
from tests.journal.trees import state
from tests.support import eventually, sh, write_levels, write_tree

SAMPLE = Path(__file__).with_name("version-1.tar.gz")


def test_no_method_of_the_store_can_miss_the_journal():
    changes_nothing = {"open", "reopen", "open_folder", "names", "sync_folder", "has_access"}
    changes_nothing |= {"get_xattr", "list_xattrs"}
    public = {name for name in vars(Store) if not name.startswith("_")}
    assert public - vars(JournaledStore).keys() == changes_nothing


def test_small_changes_to_huge_files_store_kilobytes(root, agent, owner):
    with open(root / "huge", "wb") as huge:
        huge.seek(4 << 30)
        huge.write(b"x" * (8 << 20))
        huge.truncate(5 << 30)
    write_tree(root, {"log": b"x" * (4 << 20), "folder/moved": b"x" * (4 << 20)})
    agent(
        """dd if=/dev/urandom of=huge bs=4k count=1 seek=$((1 << 20)) conv=notrunc
        echo more >> log; mv folder other; head -c 4M /dev/urandom > made; cp made again; rm made"""
    )
    (run,) = runs.of_project(root)
    assert runs.size_of(run.folder) < 50_000
    owner("undo", "--yes")
    with open(root / "huge", "rb") as huge:
        assert os.pread(huge.fileno(), 8192, 4 << 30) == b"x" * 8192
    assert (root / "log").stat().st_size == 4 << 20


def test_memory_is_bounded():
    recent = Recent(10)
    for member in range(100):
        recent.add(member)
    assert [member for member in range(100) if recent.take(member)] == [*range(80, 100)]


def test_old_and_large_runs_go_but_never_the_newest_or_one_that_goes(root, mount, agent):
    (mount("--undo", root) / "going").touch()
    for name in "abcd":
        agent(f"touch {name}")
    *finished, going = runs.of_project(root)

    def pretend(position, days=0, size=0):
        facts = {"changed": time.time() - days * 86400 - position, "size": size}
        runs.write_json(f"{finished[position].folder}/end.json", finished[position].end | facts)

    def kept():
        retention.prune()
        return {run.id for run in runs.of_project(root)} - {going.id}

    pretend(3, days=15)
    pretend(2, days=13, size=3 * 10**9)
    assert kept() == {run.id for run in finished[:3]}
    pretend(1, size=3 * 10**9)
    assert kept() == {run.id for run in finished[:2]}
    pretend(1, days=21)
    pretend(0, days=20, size=9 * 10**9)
    assert kept() == {finished[0].id}
    eventually(lambda: sorted(os.listdir(runs.journal_folder())) == sorted([going.id, *kept()]))


def test_a_report_gives_no_byte_that_either_policy_denies(root, tmp_path, mount):
    write_tree(root, dict.fromkeys([".env", "later", "moved", "open", "write-only"], "TOKEN=old\n"))
    rego = 'allow if input.operation != "readFile"\nallow if not endswith(input.path, "-only")'
    mounted = mount("--undo", "--allow-secrets", "--mcp-header", "team=a", root, rego=rego)
    sh(
        "rm .env later; mv moved away; for f in away open write-only; do echo x >> $f; done",
        mounted,
    )
    end(mounted)
    levels = write_levels(tmp_path / "project.json", {"later": "hidden", "moved": "protected"})
    run = runs.of_project(root)[0]
    report = Report(run, Options(roots=[str(root)], level_file=str(levels)))
    diffs = {change.name: report.diff(change) for change in report.changes}
    assert b"TOKEN=old" in diffs.pop("open").patch
    assert {name: diff[:2] for name, diff in diffs.items()} == dict.fromkeys(
        [".env", "away", "later", "write-only"], (b"", WITHHELD)
    )
    os.unlink(run.options.rego[0])
    report = Report(run, Options(roots=[str(root)]))
    assert all(map(report.is_withheld, report.changes))


def test_version_1_opens(tmp_path, own_state, owner):
    """The archive has a project from before and after a run, and that run with every record."""
    sh(f"tar --xattrs --no-same-owner -xpf {SAMPLE}", tmp_path)
    project = tmp_path / "after"
    (folder,) = (tmp_path / "journal").iterdir()
    about = json.loads((folder / "run.json").read_text())
    (folder / "run.json").write_text(json.dumps(about | {"roots": [str(project)]}))
    os.renames(folder, own_state / "policyfs/journal" / folder.name)

    assert "-before\n+after\n" in owner("diff", cwd=project).stdout
    # Unpacked by another user, every file has a new owner.
    owner("undo", "--yes", *["--force"] * bool(os.geteuid()), cwd=project)
    assert state(project) == state(tmp_path / "before")


def test_the_newest_run_outlives_a_partial_undo_and_a_run_without_changes(root, agent, owner):
    write_tree(root, {"a": "a\n", "b": "b\n"})
    agent("rm a b")
    (large,) = runs.of_project(root)
    runs.write_json(f"{large.folder}/end.json", large.end | {"size": 6 * 10**9})
    owner("undo", "--yes", "a")
    agent("touch lock; rm lock")
    owner("undo", "--yes")
    assert (root / "b").read_text() == "b\n"


def test_a_report_gives_no_byte_of_a_redacted_file(root, tmp_path, agent):
    write_tree(root, {"app.ini": "TOKEN=old\n"})
    agent("echo x=y >> app.ini")
    rules = {"version": 2, "rules": [{"pattern": "app.ini", "level": "redacted"}]}
    (levels := tmp_path / "project.json").write_text(json.dumps(rules))
    report = Report(runs.of_project(root)[0], Options(roots=[str(root)], level_file=str(levels)))
    assert [report.diff(change)[:2] for change in report.changes] == [(b"", WITHHELD)]
