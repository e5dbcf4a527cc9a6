import itertools
import shlex
import sys

import pytest

from policyfs import __version__
from policyfs.cli.main import COMMANDS, build_parser
from tests.owner.helpers import output
from tests.support import POLICYFS, run, sh, write_tree


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help_with_examples_that_parse(command):
    examples = output(command, "--help").partition("\nexamples:\n")[2].replace("\\\n", "")
    calls = [line for line in examples.splitlines() if f"policyfs {command}" in line]
    assert calls
    for line in calls:
        lexer = shlex.shlex(line.partition(f"policyfs {command}")[2], None, True, True)
        lexer.whitespace_split = True
        words = list(itertools.takewhile(lambda word: word not in ("--", ">", ")", "|"), lexer))
        parser = build_parser([command]).parse_known_args([command, *words])[0].parser
        parser.parse_intermixed_args(words)


def test_the_top_help_lists_every_command_and_version_is_printed():
    text = output("--help")
    assert "examples:" in text and all(f"\n    {command}" in text for command in COMMANDS)
    assert output("--version") == f"policyfs {__version__}\n"


@pytest.mark.parametrize("command", ["mount", "run"])
def test_mount_and_run_do_not_load_the_rendering_library(command):
    imports = run(sys.executable, "-Ximporttime", POLICYFS, command, "--help").stderr
    assert "policyfs.cli.main" in imports and " rich" not in imports and " shtab" not in imports


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("ch", "check"),
        ("log --su", "--summary"),
        ("mount --git s", "safe"),
        ("check -c le", "levels.json lemon"),
        ("check le", "lemon"),
    ],
)
def test_bash_completes(root, typed, offered):
    write_tree(root, {"levels.json": "", "lemon/": ""})
    script = f"""set +eu; source <({shlex.quote(POLICYFS)} completion bash)
        COMP_WORDS=(policyfs {typed}) COMP_CWORD={len(typed.split())}
        _shtab_policyfs; echo "${{COMPREPLY[@]}}" """
    assert set(sh(script, root).split()) == set(offered.split())


@pytest.mark.parametrize("shell", ["zsh", "fish"])
def test_other_shells_get_every_command(shell):
    script = output("completion", shell)
    assert all(command in script for command in COMMANDS) and "file-security-config" in script
