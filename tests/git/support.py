import contextlib
import os
import re
import zlib

from policyfs.fs.assemble import assemble
from policyfs.policy.options import Options
from tests.support import run, sh

CANARY = "hunter2"
STAND_IN = "withheld from git"
ALL_OBJECTS = "git cat-file --batch-all-objects --batch"


def fails(script, cwd):
    return run("bash", "-ec", script, cwd=cwd).returncode != 0


def commit(path):
    """A script that commits a new file."""
    write = f"mkdir -p $(dirname {path}); echo 'content of {path}' >{path}"
    return f"{write}; git add -f {path}; git commit -qm add"


def secret(label, path=".env"):
    """A script that writes a secret which no other test case shares."""
    return f"mkdir -p $(dirname {path}); echo 'TOKEN={CANARY}-{label}-end' >{path}"


def inflated(content):
    """The bytes, and whatever a zlib stream that starts anywhere in them holds."""
    yield content
    for start in re.finditer(rb"(?=[\x08\x18\x28\x38\x48\x58\x68\x78])", content):
        with contextlib.suppress(zlib.error):
            yield zlib.decompressobj().decompress(memoryview(content)[start.start() :])


def secrets_in(folder):
    """The labels of the secrets that any file below the folder, or git there, gives away."""
    script = f"{ALL_OBJECTS}; git log --all --reflog -p; git reflog --all; git config -l"
    texts = [run("bash", "-c", script, cwd=folder, text=False).stdout]
    for above, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(OSError), open(os.path.join(above, name), "rb") as file:
                texts += inflated(file.read())
    found = re.findall(rb"%s-([\w-]+?)-end" % CANARY.encode(), b"\0".join(texts))
    return {label.decode() for label in found}


def object_ids(repo):
    return set(sh("git cat-file --batch-all-objects --batch-check='%(objectname)'", repo).split())


def assert_sound(repo, before=()):
    """The host's repository has lost nothing, and has nothing of the view's."""
    assert sh("git fsck --full --no-dangling 2>&1", repo) == ""
    assert set(before) <= object_ids(repo)
    assert STAND_IN.encode() not in sh(ALL_OBJECTS, repo, text=False)
    assert not re.search("(?m)^S", sh("git ls-files -t", repo))
    assert not re.search("(?i)policyfs|sparse|gc.auto", sh("git config --local -l", repo))


class Start:
    """What a mount that started now would decide and tell its owner, once git has been used."""

    def __init__(self, root, **options):
        self.root = root
        self.told = []
        self.gate = assemble(Options(roots=[str(root)], **options), self.told.append).gate
        self.gate.classifier.repositories.prepare(f"{root}/.git/index")

    def level(self, path=".git"):
        return self.gate.classifier.locate(str(self.root / path)).level.label


def why_hidden(root, **options):
    start = Start(root, **options)
    assert start.level() == "hidden"
    (line,) = start.told
    assert "--git visible" not in line
    return line


def is_usable(root, **options):
    start = Start(root, **options)
    return start.level() == "normal" and not start.told
