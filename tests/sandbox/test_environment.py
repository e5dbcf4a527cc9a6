"""Which variables the command gets."""

import os

import pytest

from policyfs.sandbox.agents import agent_of
from tests.sandbox.helpers import TOKEN, output, refusal
from tests.support import policyfs, write_tree


def given(done):
    return dict(each.split("=", 1) for each in output(done).split("\0")[:-1])


def test_credentials_are_dropped_and_named(sandboxed):
    secret = {"PGPASSWORD": "canary", "ODD": TOKEN, "DB": "postgres://me:canary@db/x"}
    harmless = {"KEYMAP": "us", "NO_AUTH": "1", "GIT_AUTHOR_NAME": "Me", "URL": "ssh://git@host"}
    passed = {"AWS_SECRET_ACCESS_KEY": "wanted", "GH_TOKEN": "wanted"}
    script = "env -0; ! cat /proc/*/environ 2>&- | grep -qa canary"
    options = ("--env", "AWS_*", "--env", "GH_TOKEN")
    done = sandboxed(script, *options, env=os.environ | secret | harmless | passed)
    assert given(done).items() >= (harmless | passed).items()
    assert not given(done).keys() & secret
    assert done.stderr == (
        "policyfs: kept from the command: DB, ODD, PGPASSWORD (--env NAME passes one)\n"
    )


def test_values_of_a_hidden_file_are_dropped_under_any_name(project, sandboxed):
    write_tree(project, {".env": f"A='only the file knows'\nPORT=3000\nB={os.environ['HOME']}"})
    exported = {"ODD": "only the file knows", "PORT": "3000", "DIRENV_DIFF": "eJxjZ2Fu"}
    found = given(sandboxed("env -0", env=os.environ | exported))
    assert found.keys() & {*exported, "HOME"} == {"PORT", "HOME"}


def test_so_are_expanded_values_and_those_that_direnv_loaded_above_the_root(project, sandboxed):
    write_tree(project, {".env": "A=canary-value\nB=me:${A}@db\n", "sub/": ""})
    exported = {"A": "canary-value", "B": "me:canary-value@db", "DIRENV_DIR": f"-{project}"}
    found = given(sandboxed("env -0", cwd=project / "sub", env=os.environ | exported))
    assert found.keys() & exported == {"DIRENV_DIR"}


def test_a_known_agent_keeps_only_its_own_providers_key(project):
    (write_tree(project, {"codex": "#!/bin/sh\nenv -0"}) / "codex").chmod(0o755)
    keys = {"OPENAI_API_KEY": "own", "ANTHROPIC_API_KEY": "other"}
    found = given(policyfs("run", "--", "./codex", cwd=project, env=os.environ | keys))
    assert found.keys() & keys == {"OPENAI_API_KEY"}


@pytest.mark.parametrize(
    ("command", "program"),
    [
        ("/opt/bin/claude -p x", "claude"),
        ("npx -y @google/gemini-cli@latest", "gemini"),
        ("npx opencode-ai-lookalike", None),
        ("bash claude", None),
    ],
)
def test_an_agent_is_known_by_its_program_or_package(command, program):
    agent = agent_of(command.split())
    assert (agent and agent.program) == program


def test_env_takes_no_value_and_does_not_repeat_it(sandboxed):
    line = refusal(sandboxed("echo ran", "--env", "A=canary"))
    assert "only a name" in line
    assert "canary" not in line
