"""Which of the caller's git settings the command gets."""

import os
import shlex

import pytest

from tests.sandbox.helpers import TOKEN, output, refusal
from tests.support import sh, write_levels, write_tree


def test_harmless_settings_come_along_and_the_commands_own_last(home, sandboxed):
    name = 'A "B" \\ é'
    sh(f"git config --global user.name {shlex.quote(name)}", home)
    settings = f"""[http]\nextraHeader = canary\n[credential]\nhelper = canary
        [commit]\ngpgSign\n[alias]\nst = status\nup = push https://{TOKEN}@example.com"""
    write_tree(home, {".config/git/config": settings})
    output(sandboxed("git config --global own.setting 1"))
    listed = output(sandboxed("git config --list --show-scope | grep ^global | cut -f2"))
    assert {line for line in listed.splitlines() if not line.startswith(("filter", "branch"))} == {
        *("alias.st=status", "own.setting=1", f"user.name={name}", "user.email=test@example.com")
    }
    assert "own" not in (home / ".gitconfig").read_text()


@pytest.mark.parametrize("files", [{"git/": ""}, {"git/ignore": "*.o"}])
def test_they_come_along_where_the_config_folder_is_a_link(home, sandboxed, files):
    (home / ".config").symlink_to(write_tree(home / "dotfiles/config", files))
    assert output(sandboxed("git config --global a.b 1; git config user.name")) == "Test Name\n"


def test_lfs_stores_a_pointer(home, project, sandboxed, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    sh("git init -q; git lfs install; git lfs track '*.bin'; seq 1000 >big.bin", project)
    script = "git add big.bin && git commit -qm one && rm big.bin && git restore big.bin"
    output(sandboxed(script))
    assert sh("git show HEAD:big.bin", project).startswith("version https://git-lfs")
    assert (project / "big.bin").read_text() == sh("seq 1000", project)


@pytest.mark.parametrize(
    ("scope", "command"),
    [("--global", "~/scrub"), ("--local", "~/scrub"), ("--global", f"KEY={TOKEN} rev")],
)
def test_a_filter_that_cannot_work_fails_the_command(home, project, sandboxed, scope, command):
    write_tree(home, {"scrub": "#!/bin/sh\nrev", "attributes": "notes filter=my.scrub\n"})
    sh("chmod +x scrub; git config --global core.attributesFile '~/attributes'", home)
    sh(f"git init -q; git config {scope} filter.my.scrub.clean '{command}'", project)
    done = sandboxed("git config --list; git add notes")
    assert done.returncode == 128
    assert TOKEN not in done.stdout + done.stderr
    assert sh("git ls-files; git add notes; git show :notes", project) == "nepo\n"


@pytest.mark.parametrize("is_first_root", [True, False])
def test_a_repository_cannot_make_its_filter_optional(tmp_path, project, sandboxed, is_first_root):
    repository = project if is_first_root else tmp_path / "second"
    write_tree(repository, {"notes": "open\n", ".gitattributes": "notes filter=it's\n"})
    key = shlex.quote("filter.it's")
    sh(f"git init -q; git config {key}.clean '~/scrub'; git config {key}.required no", repository)
    environment = os.environ | {"GIT_CONFIG_PARAMETERS": "'a.b=kept'"}
    script = f"cd {repository}; git config a.b; git add notes"
    done = sandboxed(script, *{project, repository}, env=environment)
    assert (done.returncode, done.stdout) == (128, "kept\n")
    assert sh("git ls-files", repository) == ""


@pytest.mark.parametrize("has_own_folder", [False, True])
def test_a_submodules_own_filter_is_required_too(tmp_path, project, sandboxed, has_own_folder):
    library = write_tree(tmp_path / "library", {".gitattributes": "notes filter=scrub\n"})
    sh("git init -q; git add .; git commit -qm Start", library)
    if has_own_folder:
        sh(f"git clone -q {library} a/b", project)
    sh(f"git init -q; git -c protocol.file.allow=always submodule -q add {library} a/b", project)
    sh("git config filter.scrub.clean '~/scrub'; echo raw >notes", project / "a/b")
    assert sandboxed("cd a/b; git add notes").returncode == 128
    assert sh("git ls-files", project / "a/b") == ".gitattributes\n"


def test_settings_that_git_cannot_read_are_not_skipped(home, project, sandboxed):
    sh("git init -q; echo '[' >>.git/config", project)
    assert output(sandboxed("git -C / config user.name", "--git", "hidden")) == "Test Name\n"
    sh("echo '[' >>.gitconfig", home)
    assert f"line 4 in file {home}/.gitconfig" in refusal(sandboxed("echo ran", "--git", "hidden"))


def test_a_filter_with_one_direction_works(home, project, sandboxed):
    write_tree(home, {".config/git/attributes": "notes filter=back\n"})
    sh("git init -q; git config --global filter.back.clean rev", project)
    assert output(sandboxed("git add notes; rm notes; git restore notes; cat notes")) == "nepo\n"


def test_a_credential_among_numbered_settings_does_not_break_git(sandboxed):
    numbered = {"COUNT": "2", "KEY_0": "http.extraHeader", "VALUE_0": f"Authorization: {TOKEN}"}
    numbered |= {"KEY_1": "a.b", "VALUE_1": "kept"}
    environment = os.environ | {f"GIT_CONFIG_{name}": value for name, value in numbered.items()}
    listed = output(sandboxed("git config --list; env", env=environment))
    assert "a.b=kept" in listed
    assert TOKEN not in listed


def test_git_works_with_a_level_file_and_a_subfolder_says_why_not(tmp_path, project, sandboxed):
    sh("git init -q; git add notes; mkdir sub", project)
    done = sandboxed("git ls-files", "-c", write_levels(tmp_path / "levels.json", {}))
    assert (output(done), done.stderr) == ("notes\n", "")
    assert f"starts at {project};" in sandboxed("true", cwd=project / "sub").stderr


@pytest.mark.parametrize("option", ["--read", "--write"])
@pytest.mark.parametrize("linked", [False, True])
def test_the_callers_own_gitconfig_can_be_shown_and_is_left_alone(home, sandboxed, option, linked):
    sh("git config --global alias.st status", home)
    if linked:
        sh("mkdir dotfiles; mv .gitconfig dotfiles; ln -s dotfiles/.gitconfig .", home)
    before = (home / ".gitconfig").read_text()
    assert output(sandboxed("cat ~/.gitconfig", option, home / ".gitconfig")) == before
    assert (home / ".gitconfig").read_text() == before


def test_an_ignore_file_that_a_command_could_have_chosen_stays_outside(home, project, sandboxed):
    write_tree(project, {"gitconfig": f"[core]\nexcludesFile = {home}/diary\n"})
    sh(f"git config --global include.path {project}/gitconfig", home)
    assert output(sandboxed("ls -A ~")) == ".config\n.gitconfig\n"
    (project / "ignore").symlink_to(home / "diary")
    sh(f"git config --global core.excludesFile {project}/ignore", home)
    assert output(sandboxed("ls -A ~")) == ".config\n.gitconfig\n"
