from policyfs.fs.assemble import assemble
from policyfs.policy.options import Options
from tests.support import run


def fails(script, cwd):
    return run("bash", "-ec", script, cwd=cwd).returncode != 0


def commit(path):
    """A script that commits a new file."""
    write = f"mkdir -p $(dirname {path}); echo 'content of {path}' >{path}"
    return f"{write}; git add -f {path}; git commit -qm add"


class Start:
    """What a mount that started now would decide, and tell its owner."""

    def __init__(self, root, **options):
        self.root = root
        self.told = []
        self.gate = assemble(Options(roots=[str(root)], **options), self.told.append).gate

    def level(self, path=".git"):
        return self.gate.classifier.locate(str(self.root / path)).level.label


def why_hidden(root, **options):
    start = Start(root, **options)
    assert start.level() == "hidden"
    (line,) = start.told
    assert "--git visible" in line
    return line


def is_usable(root, **options):
    start = Start(root, **options)
    return start.level() == "normal" and not start.told
