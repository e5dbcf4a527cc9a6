"""The host may change files at any time."""

import mmap
import os
import subprocess
import sys
import time

import pytest

from policyfs.fs.tree.nodes import MANY_NODES
from tests.fs.calls import opened, outcome, repeating, replace
from tests.fs.daemons import stopped
from tests.support import daemon_pid, eventually, sh, snapshot, write_tree

LONGER_THAN_A_CLOCK_TICK = 0.05  # a file changed more recently is not kept in the page cache


def read_into_cache(path):
    time.sleep(LONGER_THAN_A_CLOCK_TICK)
    return path.read_bytes()


def rewrite_keeping_the_time(path, content):
    before = path.stat()
    path.write_text(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def recreate(path, content):
    path.unlink()
    path.write_text(content)


def replace_folder(path, content):
    path.parent.rename(path.parent.with_name(os.urandom(8).hex()))
    write_tree(path.parent, {path.name: content})


@pytest.mark.parametrize(
    "save", [rewrite_keeping_the_time, replace, recreate, replace_folder], ids=lambda f: f.__name__
)
def test_an_open_sees_the_hosts_content_at_once(sides, save):
    host, view = sides
    write_tree(host, {"d/f": "first"})
    for number in range(200):
        if number % 50 == 0:
            read_into_cache(view / "d/f")
        content = f"{number:05}" * (1, 1, 2000, 40_000, 3)[number % 5]
        save(host / "d/f", content)
        assert (view / "d/f").read_text() == content


def test_a_replay_halfway_through_a_save_does_not_hide_the_new_file(mount, root):
    view = mount(write_tree(root, {"f": ""}))
    for number in range(500):
        (root / "f").unlink()
        time.sleep(number % 7 / 2000)
        (root / "f").write_text(str(number))
        assert (view / "f").read_text() == str(number)


def test_work_lands_in_the_folder_that_has_the_name_now(sides):
    host, view = sides
    (host / "d").mkdir()
    for number in range(60):
        time.sleep(0.012)  # the watcher is idle again, and meets the rename alone
        (host / "d").rename(host / f"old{number}")
        time.sleep(number % 10 / 20_000)
        (host / "d").mkdir()
        (view / "d/f").touch()
        assert os.listdir(host / "d") == ["f"]


@pytest.mark.parametrize("moves_back", [False, True])
def test_nothing_learnt_at_a_moved_folders_old_path_is_kept(sides, moves_back):
    host, view = sides
    for number in map(str, range(20)):
        write_tree(host / number, {"d/f": "right", "d/only": "", "other/f": "wrong, and longer"})
        (view / number / "d").stat()
        (host / number / "busy").touch()  # the watcher pauses after an event
        time.sleep(0.002)
        (host / number / "d").rename(host / number / "e")
        (host / number / "other").rename(host / number / "d")
        for name in ("f", "only"):
            outcome((view / number / "d" / name).stat)
        (host / number / "d").rename(host / number / "other")
        if moves_back:
            (host / number / "e").rename(host / number / "d")
        folder = view / number / ("d" if moves_back else "e")
        eventually(lambda at=folder: (at / "only").exists() and (at / "f").stat().st_size == 5)


def test_a_lengthened_file_reads_whole_even_without_a_stat(sides, tmp_path):
    host, view = sides
    (host / "f").write_text("start")
    for number in range(1, 30):
        (view / "f").read_text()
        with (host / "f").open("a") as real:
            real.write("12345")
        with opened(view / "f") as fd, (tmp_path / "copy").open("w") as copy:
            assert os.sendfile(copy.fileno(), fd, 0, 1000) == 5 + 5 * number


def test_an_open_sees_a_write_through_a_name_that_nobody_watches(sides, tmp_path):
    host, view = sides
    (host / "f").write_text("old")
    read_into_cache(view / "f")
    sh(f"ln f {tmp_path}/same; echo er >>{tmp_path}/same", host)
    assert (view / "f").read_text() == "older\n"


def test_an_open_sees_the_new_file_while_the_old_is_held_open(sides):
    host, view = sides
    (host / "f").write_text("first")
    for number in range(300):
        with opened(view / "f"):
            replace(host / "f", str(number))
            time.sleep(number % 10 / 20_000)  # to meet the watcher at each step of its work
            assert (view / "f").read_text() == str(number)


def test_each_of_a_files_many_names_follows_the_host(mount, root):
    write_tree(root, {"0/f": "shared", "secrets/": ""})
    view = mount(root, levels={"secrets": "hidden", "frozen": "read_only"})
    for number in map(str, range(1, 60)):
        (view / number).mkdir()
        os.link(view / "0/f", view / number / "f")
    assert (view / "59/f").stat().st_nlink == 60
    for number in map(str, range(20, 60)):
        time.sleep(0.012)  # until no event is left to read
        assert (view / number / "f").read_text() == "shared"
        (replace_folder, replace)[int(number) % 2](root / number / "f", number)
        assert (view / number / "f").read_text() == number
    (root / "7").rename(root / "frozen")
    assert outcome((view / "3/f").write_text, "changed") == "EACCES"
    (root / "8").rename(root / "secrets/8")
    assert outcome((view / "3/f").read_text) == "ENOENT"


def test_a_link_is_judged_by_what_has_just_replaced_a_folder_on_its_way(mount, root):
    view = mount(write_tree(root, {"secrets/f": "SECRET"}), levels={"secrets": "hidden"})
    for number in map(str, range(20)):
        write_tree(root, {f"{number}/f": "open"})
        (root / f"link{number}").symlink_to(f"{number}/f")
        for _ in range(2):  # the second time, the way is remembered
            time.sleep(0.012)
            assert (view / f"link{number}").read_text() == "open"
        (root / number).rename(root / f"old{number}")
        (root / number).symlink_to("secrets")
        assert outcome(os.readlink, view / f"link{number}") == "ENOENT"


def test_files_in_a_large_tree_keep_their_levels_and_follow_moves(mount, root):
    files = {f"d{folder}/f{number}": "" for folder in range(13) for number in range(1000)}
    write_tree(root, files | {"d4/a.ro": "kept", "d1/b": "b", "d2/c": "c", "d3/denied": ""})
    rego = 'allow if [input.operation, endswith(input.path, "denied")] != ["readFile", true]'
    view = mount(root, levels={"*.ro": "read_only", "moved/c": "hidden"}, rego=rego)
    assert int(sh("find -type f -size -1 | wc -l", view)) == len(files) + 1 > MANY_NODES
    for _ in range(2):
        assert (view / "d1/b").read_text() == "b"
        assert outcome((view / "d4/a.ro").write_text, "") == "EACCES"
        assert (view / "d3/f1").read_text() == ""
        assert outcome((view / "d3/denied").read_text) == "EACCES"
    (view / "d1").rename(view / "renamed")
    (view / "renamed/f5").write_text("five")
    assert (root / "renamed/f5").read_text() == "five"
    (root / "d2").rename(root / "moved")
    eventually(lambda: (view / "moved/f9").exists() and not (view / "moved/c").exists())


def test_an_open_sees_that_the_host_replaced_one_of_two_names(sides):
    host, view = sides
    (host / "keep").write_text("keep")
    for number in range(60):
        os.link(host / "keep", host / str(number))
        time.sleep(0.012)
        assert (view / str(number)).read_text() == (view / "keep").read_text() == "keep"
        replace(host / str(number), "new")
        time.sleep(number % 10 / 20_000)
        assert (view / str(number)).read_text() == "new"


def test_an_open_sees_what_the_host_wrote_through_a_mapping(sides):
    host, view = sides
    (host / "f").write_text("...")
    with opened(host / "f", os.O_RDWR) as fd, mmap.mmap(fd, 0) as mapped:
        for content in (b"one", b"two", b"six"):
            mapped[:] = content
            assert read_into_cache(view / "f") == content


def test_a_file_that_the_host_has_just_deleted_can_be_created(sides):
    host, view = sides
    for _ in range(100):
        (view / "f").write_text("text")
        (host / "f").unlink()


def test_a_failed_open_does_not_spoil_the_next(sides):
    host, view = sides
    for _ in range(50):
        write_tree(view, {"f": "", "g": ""})
        (host / "f").unlink()
        (host / "g").unlink()
        assert outcome((view / "f").read_text) == "ENOENT"
        assert outcome((view / "g").write_text, "text") == 4


def test_a_file_that_the_host_has_just_created_is_appended_to(sides):
    host, view = sides
    for name in map(str, range(100)):
        assert not (view / name).exists()
        (host / name).write_text("host ")
        with (view / name).open("a") as log:
            log.write("mount")
        assert (host / name).read_text() == "host mount"


def test_a_file_that_the_host_keeps_replacing_always_opens(sides):
    host, view = sides
    (host / "f").write_text("whole")

    def read():
        assert (view / "f").read_text() == "whole"

    with repeating(lambda: replace(host / "f", "whole"), read, read, read):
        time.sleep(1)


def test_a_write_after_the_host_replaced_an_open_file_reaches_the_new_one(sides):
    host, view = sides
    (host / "f").touch()
    for number in range(300):
        with opened(view / "f"):
            replace(host / "f", "host")
            time.sleep(number % 10 / 20_000)
            (view / "f").write_text("mount")
            assert (host / "f").read_text() == "mount"


@pytest.mark.parametrize(
    "change",
    [
        "echo new >d/absent",
        "echo more >>d/f",
        "chmod 600 d/f; chmod 700 d/e",
        "touch -d @5 d/f d/e",
        "rm d/f",
        "rm -r d",
        "mv d/f d/absent",
        "mv d moved",
        "mv d/e e; mv d e/d",
        "mv d/e x; mv d/f d/e; mv x d/f",
        "rm -r d; mkdir -p d/e; echo other >d/e/h",
        "rm d/f; mkdir d/f",
        "rm -r d/e; ln -s f d/e",
        "ln -sfn e d/link",
        "ln d/f d/e/same; echo more >>d/e/same",
        "rm d/twin",
        "echo more >>d/twin",
    ],
)
def test_listings_and_stat_follow_the_host(sides, change):
    host, view = sides
    sh("mkdir -p d/e; echo f >d/f; echo g >d/e/g; ln -s f d/link; ln d/e/g d/twin", host)
    assert snapshot(view) == snapshot(host)
    names = [*snapshot(host), "d/absent", "moved"]

    def facts(side):
        found = [outcome(os.lstat, side / name) for name in names]
        return [f if type(f) is str else (f[0], f[3], f[6], f.st_mtime_ns) for f in found]

    assert facts(view) == facts(host)
    sh(change, host)
    eventually(lambda: facts(view) == facts(host), within=3)  # stat alone: a listing would refresh
    eventually(lambda: outcome(snapshot, view) == snapshot(host), within=3)


def test_stat_follows_the_host_while_requests_never_pause(sides):
    host, view = sides
    write_tree(host, {"f": "", "busy": ""})
    with repeating(*[(view / "busy").read_bytes] * 4):
        for size in range(20):
            os.truncate(host / "f", size)
            eventually(lambda size=size: (view / "f").stat().st_size == size, within=3)


def test_a_host_that_never_pauses_does_not_starve_requests(sides):
    """Each batch of events takes the daemon long. One request between two would never finish."""
    host, view = sides
    write_tree(host, {str(number): "" for number in range(5000)})
    assert len(os.listdir(view)) == 5000
    touching = "import os\nwhile True:\n for name in os.listdir(): os.utime(name)"
    with subprocess.Popen([sys.executable, "-c", touching], cwd=host) as toucher:
        try:
            reads = sh("for _ in $(seq 3000); do : <0; echo; done | wc -l", view)
        finally:
            toucher.kill()
    assert reads == "3000\n"


def test_a_listing_that_the_kernel_keeps_follows_each_new_name(sides):
    host, view = sides
    for number in range(100):
        (host / str(number)).touch()
        eventually(lambda number=number: len(os.listdir(view)) == number + 1)
        assert len(os.listdir(view)) == number + 1


def test_a_listing_that_changes_while_it_is_read_is_not_kept(sides):
    host, view = sides
    names = {f"file{number}" for number in range(3000)}
    [os.mknod(host / name) for name in names]
    with os.scandir(view) as entries:
        seen = [next(entries).name for _ in range(10)]
        gone = seen[0]
        (host / gone).rename(host / "new")
        eventually(lambda: not (view / gone).exists())
        seen += [entry.name for entry in entries]
    assert sorted(set(seen) - {"new"}) == sorted(name for name in seen if name != "new")
    assert set(seen) - {"new"} == names
    for _ in range(3):
        assert set(os.listdir(view)) == names - {gone} | {"new"}


def test_a_rewound_listing_follows_the_host(sides):
    host, view = sides
    with opened(view) as fd:
        for count in range(3):
            eventually(lambda count=count: len(os.listdir(fd)) == count)
            (host / str(count)).touch()


def test_a_reader_follows_a_growing_log(sides):
    host, view = sides
    with (host / "log").open("wb", buffering=0) as log, opened(view / "log") as fd:
        for line in (b"one", b"two"):
            log.write(line)
            assert eventually(lambda: os.read(fd, 9)) == line


def test_a_working_folder_survives_the_hosts_rename(sides):
    host, view = sides
    write_tree(host, {"a/b/f": "text"})
    with opened(view / "a/b") as inside:
        (host / "a").rename(host / "moved")
        eventually(lambda: not (view / "a").exists())
        os.mkdir("new", dir_fd=inside)
    assert sorted(os.listdir(host / "moved/b")) == ["f", "new"]


def test_a_handle_survives_the_hosts_rename(sides):
    host, view = sides
    with opened(view / "log", os.O_RDWR | os.O_CREAT) as fd:
        (host / "log").rename(host / "log.1")
        eventually(lambda: not (view / "log").exists())
        os.write(fd, b"kept?")
        os.ftruncate(fd, 4)
        os.fchmod(fd, 0o600)
    assert sh("cat log.1; stat -c %a log.1", host) == "kept600\n"


def test_a_folder_entered_just_after_the_host_remade_it_stays_usable(sides):
    host, view = sides
    (host / "build").mkdir()
    for _ in range(20):
        (view / "build").stat()
        (host / "noise").touch()
        (host / "build").rmdir()
        (host / "build").mkdir()
        with opened(view / "build") as inside:
            time.sleep(0.02)
            assert os.listdir(inside) == []


def test_changes_made_while_the_daemon_is_stopped_all_arrive(mount, root):
    view = mount(write_tree(root, {"a/f": "a", "b/f": "b", "c/f": "c"}))
    snapshot(view)
    with stopped(daemon_pid(view)):
        sh("mv a x; mv b a; mv x b; rm -r c; mkdir c; echo new >c/g; echo more >>a/f", root)
    eventually(lambda: outcome(snapshot, view) == snapshot(root))
    sh("echo later >>a/f; touch b/later c/later", root)
    eventually(lambda: outcome(snapshot, view) == snapshot(root))
