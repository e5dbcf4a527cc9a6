"""What the import rules cannot say: the handlers and the gate make no call on a real file."""

import ast

import pytest

from tests.support import REPO

HARMLESS = {"fsencode", "fsdecode", "strerror", "geteuid", "getegid", "getpid", "stat_result"}
HARMLESS |= {"path", "set_blocking"}
HARMLESS_IN_PATH = {"join", "split", "dirname", "basename"}
FILES = [
    *(REPO / "policyfs/fs/handlers").glob("*.py"),
    *(REPO / "policyfs/fs/tree").glob("*.py"),
    *(REPO / "policyfs/policy").glob("gate*.py"),
    REPO / "policyfs/policy/checks.py",
]


def calls_on_files(source):
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Attribute(value=ast.Name(id="os"), attr=name):
                if name not in HARMLESS and not name.isupper():
                    yield f"os.{name}"
            case ast.Attribute(value=ast.Attribute(value=ast.Name(id="os")), attr=name):
                if name not in HARMLESS_IN_PATH:
                    yield f"os.path.{name}"
            case ast.Attribute(value=ast.Name(id="syscalls"), attr=name) if not name.isupper():
                yield f"syscalls.{name}"
            case ast.Call(func=ast.Name(id="open")):
                yield "open"
            case ast.ImportFrom(module="os" | "shutil" | "pathlib" as module):
                yield module


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)
def test_only_the_store_and_the_probe_reach_the_disk(path):
    assert list(calls_on_files(path.read_text())) == []


def test_the_check_finds_each_kind_of_call():
    source = "from os import stat\nos.chmod(p); os.path.isdir(p); syscalls.rename(); open(p)"
    assert len(list(calls_on_files(source))) == 5
