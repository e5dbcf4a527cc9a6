"""No descriptor, mapping, cached page, link or tool gives out a secret."""

import contextlib
import mmap
import os
import random
import threading

import pytest

from tests.mcp.clients import served
from tests.policy.calls import append, content, outcome
from tests.secrets.canaries import samples, shows
from tests.support import write_tree

HARMLESS = b"PORT=3000\n" * 1000
SECRET = b"A=canary1\n" * 1000


def through_descriptor(fd, scratch):
    """All that each way of reading gives."""

    def mapped():
        with (
            mmap.mmap(fd, 0, mmap.MAP_PRIVATE, mmap.PROT_READ) as pages,
            open(scratch, "wb") as out,
        ):
            os.write(out.fileno(), pages)  # a page that cannot be had is EFAULT here, not SIGBUS
        return scratch.read_bytes()

    def copied(call):
        with open(scratch, "wb") as out:
            call(out.fileno())
        return scratch.read_bytes()

    def reopened():
        with open(f"/proc/self/fd/{fd}", "rb") as file:
            return file.read()

    ways = [lambda: os.pread(fd, 1 << 16, 0), mapped, reopened]
    ways.append(lambda: copied(lambda out: os.sendfile(out, fd, 0, 1 << 16)))
    ways.append(lambda: copied(lambda out: os.copy_file_range(fd, out, 1 << 16, 0)))
    found = []
    for way in ways:
        with contextlib.suppress(OSError, ValueError):
            found.append(way())
    return found


def plant_canaries(root):
    planted = {f"{n}/{name}": rest for n, (name, *rest) in enumerate(samples(7, every_way=False))}
    write_tree(root, {path: data for path, (data, _) in planted.items()})
    return {path: canary for path, (_, canary) in planted.items()}


def test_no_canary_comes_through_a_mount(mount, root):
    canaries = plant_canaries(root)
    view, read = mount(root, "--redact"), 0
    for path, canary in canaries.items():
        with contextlib.suppress(PermissionError), open(view / path, "rb") as file:
            found = through_descriptor(file.fileno(), view / "scratch")
            assert set(found) == {file.read()}
            assert not shows(found[0], canary), path
            read += 1
    assert read > 100
    for number, path in enumerate(canaries):
        os.link(root / path, root / f"link{number}")
    assert {content(view / f"link{number}") for number in range(len(canaries))} == {"ENOENT"}


@pytest.mark.parametrize("options", [(), ("--redact",)])
@pytest.mark.parametrize("origin", ["host", "created", "renamed", "folder renamed"])
def test_a_secret_that_the_host_puts_into_an_open_file_stays_there(mount, root, origin, options):
    view, name = mount(root, *options), ".aws/config" if origin == "folder renamed" else ".env"
    first = {"renamed": "draft", "folder renamed": "draft/config"}.get(origin, name)
    write_tree(root if origin == "host" else view, {first: HARMLESS})
    with open(view / first, "rb") as reader, open(view / first, "r+b", buffering=0) as writer:
        if first != name:
            os.rename(view / "draft", view / name.partition("/")[0])
        assert through_descriptor(reader.fileno(), view / "scratch") == [HARMLESS] * 5
        before = (root / name).stat()
        with open(root / name, "r+b") as file:
            file.write(SECRET)
        os.utime(root / name, ns=(before.st_atime_ns, before.st_mtime_ns))
        for file in (reader, writer):
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            assert b"canary" not in b"".join(through_descriptor(file.fileno(), view / "scratch"))
        assert "ok" not in (outcome(writer.write, b"#"), outcome(writer.truncate, 9))
        assert "canary" not in content(view / name)
    assert (root / name).read_bytes() == SECRET


@pytest.mark.parametrize(("old", "new"), [("draft", ".env"), ("draft/config", ".aws/config")])
def test_a_descriptor_is_guarded_once_the_host_gives_its_file_a_secret_name(mount, root, old, new):
    view = mount(write_tree(root, {old: HARMLESS}))
    with open(view / old, "r+b", buffering=0) as file:
        os.rename(root / "draft", root / new.partition("/")[0])
        (root / new).write_bytes(SECRET)
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        assert b"canary" not in b"".join(through_descriptor(file.fileno(), view / "scratch"))
        assert outcome(file.write, b"#") != "ok"
    assert (root / new).read_bytes() == SECRET


def test_a_secret_cannot_be_caught_while_the_host_saves_it(mount, root):
    view = mount(root)
    with open(root / ".env", "wb", buffering=0) as saving:
        assert content(view / ".env") == ""
        assert outcome(os.rename, view / ".env", view / "plain") == "EBUSY"
        saving.write(SECRET)
    assert content(view / ".env") == "ENOENT"


def test_a_race_with_the_host_never_gives_out_or_adopts_a_secret(mount, root):
    view, done = mount(write_tree(root, {".env": HARMLESS[:10]})), threading.Event()

    def host():
        with open(root / ".env", "r+b", buffering=0) as file:
            while not done.wait(0.0005):
                os.pwrite(file.fileno(), random.choice([HARMLESS, SECRET])[:10], 0)

    thread, seen = threading.Thread(target=host), set()
    thread.start()
    try:
        for _ in range(200):
            outcome(append, view / ".env", "\n")
            seen.add(content(view / ".env").strip())
    finally:
        done.set()
        thread.join()
    assert {"PORT=3000", "ENOENT"} <= seen
    assert "canary" not in "".join(seen)


def test_any_writes_through_the_mount_leave_the_file_readable(mount, root):
    view, chance, model = mount(root), random.Random(1), bytearray()
    with open(view / "a.p12", "w+b", buffering=0) as one, open(view / "a.p12", "r+b") as other:
        for _ in range(150):
            fd, at = chance.choice([one, other]).fileno(), chance.randrange(70_000)
            model = model.ljust(at, b"\0")
            if chance.random() < 0.2:
                os.truncate(chance.choice([fd, view / "a.p12"]), at)
                del model[at:]
            else:
                data = chance.randbytes(chance.choice([1, 100, 16384, 40_000]))
                os.pwrite(fd, data, at)
                model[at : at + len(data)] = data
        with mmap.mmap(one.fileno(), 0) as pages:
            pages[:3] = model[:3] = b"abc"
            pages.flush()
    assert (root / "a.p12").read_bytes() == (mount(root) / "a.p12").read_bytes() == model


def test_no_canary_comes_through_a_tool(root):
    canaries = plant_canaries(root)
    write_tree(root, {".env": "A=hunter2\n"})
    with served(root, "--redact") as session:
        answers = [session.ok(tool, path=root) for tool in ("directory_tree", "list_directory")]
        answers.append(session.ok("grep_files", path=root, pattern="."))
        for number, path in enumerate(root / each for each in canaries):
            edits = [{"oldText": "\n", "newText": ""}]
            calls = [("read_text_file", {}), ("read_media_file", {}), ("get_file_info", {})]
            calls += [("read_file", {"tail": 5}), ("edit_file", {"edits": edits, "dryRun": True})]
            tool, rest = calls[number % len(calls)]
            answers.append(str(session.call(tool, path=path, **rest)))
            session.call("copy_file", source=path, destination=root / f"copy{number}")
        answers.append(session.ok("read_multiple_files", paths=[root / p for p in canaries]))
        assert session.ok("read_text_file", path=root / ".env") == "A=redacted\n"
        assert ".env [redacted]" in answers[1]
        facts = session.call("security_policy", path=root / ".env").structured_content
        assert (facts["level"], facts["reason"]) == ("redacted", "holds values to mask")
        session.ok("write_file", path=root / ".env.new", content="A=mine\n")
        session.ok("edit_file", path=root / ".env.new", edits=[{"oldText": "A", "newText": "B"}])
        session.ok("delete_file", path=root / ".env.new")
        session.ok("restore_file", path=root / ".env.new")
        assert session.ok("read_text_file", path=root / ".env.new") == "B=mine\n"
    copies = [path.read_bytes() for path in root.glob("copy*")]
    assert len(copies) > 100
    everything = "".join(answers).encode() + b"".join(copies)
    assert [path for path, canary in canaries.items() if shows(everything, canary)] == []


def test_a_descriptor_from_a_former_second_name_is_guarded_too(mount, root):
    view = mount(root, "--redact")
    os.link(write_tree(view, {"a": HARMLESS}) / "a", view / "b")
    with open(view / "b", "rb") as file:
        os.remove(view / "b")
        os.rename(view / "a", view / ".env")
        (root / ".env").write_bytes(SECRET)
        assert content(view / ".env").startswith("A=redacted")
        assert b"canary" not in b"".join(through_descriptor(file.fileno(), view / "scratch"))
        assert os.fstat(file.fileno()).st_size in (len(HARMLESS), len(content(view / ".env")))
