"""Which folders the command sees."""

import os
import shlex

import pytest

from tests.plain_user import in_namespaces
from tests.sandbox.helpers import SECRET, output, refusal, running
from tests.support import POLICYFS, TIMEOUT, policyfs, sh, snapshot, write_levels, write_tree


def with_path(*folders):
    return {**os.environ, "PATH": ":".join([*map(str, folders), os.environ["PATH"]])}


def install(folder, programs):
    write_tree(folder, {name: f"#!/bin/sh\n{body}\n" for name, body in programs.items()})
    for name in programs:
        (folder / name).chmod(0o755)


def test_each_root_is_at_its_real_path(tmp_path, project, sandboxed):
    other = write_tree(tmp_path / "odd, name\n/root", {"inner/a": "a\n", "inner/.env": SECRET})
    script = f"pwd; cat notes; cd {shlex.quote(str(other))}; cat inner/a inner/.env; echo b >b"
    assert output(sandboxed(script, project, other, other / "inner")) == f"{project}\nopen\na\n"
    assert (other / "b").read_text() == "b\n"


def test_a_working_folder_outside_the_sandbox_gives_way_to_the_first_root(home, project, sandboxed):
    assert output(sandboxed("pwd; ls -A", project, cwd=home)) == f"{project}\nnotes\n"


def test_a_root_keeps_its_symlinked_spelling(tmp_path, project, sandboxed):
    (tmp_path / "alias").symlink_to(project)
    assert output(sandboxed(f"ls -A {tmp_path}/alias/", tmp_path / "alias")) == "notes\n"


def test_the_home_folder_can_be_the_root(home, sandboxed):
    write_tree(home, {".ssh/id": SECRET})
    before = snapshot(home)
    assert output(sandboxed("ls -A ~", cwd=home)) == ".gitconfig\ndiary\n"
    assert snapshot(home) == before


def test_the_whole_disk_can_be_the_root(tmp_path, project, sandboxed):
    done = sandboxed("cat notes; ls -A; ls ..; echo /proc/[0-9]*", "--insecure-open")
    assert output(done) == "open\nnotes\nhome\nroot\n/proc/1 /proc/2\n"


def test_read_and_write_add_unfiltered_folders(tmp_path, sandboxed):
    data = write_tree(tmp_path / "data", {".env": "unfiltered\n", "out/": ""})
    script = f"cat {data}/.env; touch {data}/no; touch {data}/out/yes"
    assert output(sandboxed(script, "--write", data / "out", "--read", data)) == "unfiltered\n"
    assert sorted(snapshot(data)) == [".env", "out", "out/yes"]


@pytest.mark.parametrize(
    ("option", "path", "cause"),
    [
        ("--read", ".", "overlaps a root"),
        ("--read", ".env", "overlaps a root"),
        ("--write", "..", "overlaps a root"),
        ("--read", "../alias", "overlaps a root"),
        ("--read", "planted", "which a command can change"),
        ("--read", "../missing", "No such file"),
        ("--read", "/proc/1", "no sandbox may see"),
    ],
)
def test_a_folder_that_would_uncover_something_is_refused(
    tmp_path, home, project, sandboxed, option, path, cause
):
    (tmp_path / "alias").symlink_to(project)
    (project / "planted").symlink_to(home)
    assert cause in refusal(sandboxed("echo ran", option, path))


def test_bad_arguments_get_one_line(tmp_path, sandboxed):
    assert "after --" in refusal(policyfs("run", "bash"))
    assert "No such file" in refusal(sandboxed("echo ran", tmp_path / "missing"))
    assert "missing.json" in refusal(sandboxed("echo ran", "-c", "missing.json"))


def test_policy_files_and_logs_stay_hidden_in_a_readable_folder(tmp_path, project):
    shared = write_tree(tmp_path / "shared", {"deep/open": "", "open": ""})
    levels = write_levels(shared / "deep/levels.json", {"x": "hidden"})
    options = ("--read", shared, "-c", levels, "--audit-log", shared / "audit")
    script = f"echo ready; read; cd {shared}; touch new deep/new; find . -type f | sort"
    with running(script, *options, cwd=project) as process:
        assert sorted(snapshot(shared)) == [
            "audit",
            "deep",
            "deep/levels.json",
            "deep/open",
            "open",
        ]
        write_levels(shared / "saved", {}).replace(levels)
        (shared / "audit").replace(shared / "audit.1")
        assert process.communicate("\n", TIMEOUT)[0] == "./deep/open\n./open\n"


def test_a_writable_folder_that_holds_a_private_path_is_refused(tmp_path, own_state, sandboxed):
    shared = write_tree(tmp_path / "shared", {"deep/": ""})
    levels = write_levels(shared / "deep/levels.json", {})
    assert "levels.json" in refusal(sandboxed("echo ran", "--write", shared, "-c", levels))
    (own_state / "data").mkdir()
    assert "Trash" in refusal(sandboxed("echo ran", "--write", own_state / "data"))
    assert "no sandbox may see" in refusal(sandboxed("echo ran", "--read", own_state / "policyfs"))


def test_another_mount_of_the_root_is_left_out(tmp_path, project, mount, sandboxed):
    views = write_tree(tmp_path / "views", {"open": "", "loose/": ""})
    mount(project, "--allow-secrets", at=views / "loose")
    assert output(sandboxed(f"ls -A {views}", "--read", views)) == "open\n"


@pytest.mark.root
def test_a_root_under_a_system_folder_is_filtered_by_every_path(tmp_path, project):
    opt = write_tree(tmp_path / "opt", {"app/": "", "again/": "", "part/": "", "tool/file": ""})
    write_tree(project, {"sub/a.key": SECRET})
    preparation = [
        ["mount", "--bind", opt, "/opt"],
        ["mount", "--bind", project, "/opt/app"],
        ["mount", "--bind", project, "/opt/again"],
        ["mount", "--bind", project / "sub", "/opt/part"],
    ]
    command = [POLICYFS, "run", "/opt/app", "--", "find", "/opt", "-type", "f"]
    found = output(in_namespaces(preparation, command, keep=tmp_path))
    assert sorted(found.split()) == ["/opt/app/notes", "/opt/tool/file"]


def test_toolchains_come_along_without_credentials(home, sandboxed):
    install(
        home,
        {
            ".pyenv/shims/python9": 'exec "$HOME/.pyenv/versions/9/bin/python"',
            ".pyenv/versions/9/bin/python": "echo pyenv",
            ".cargo/bin/cargo": "cat ~/.rustup/settings.toml",
            ".nvm/versions/node/v9/lib/node_modules/npm/cli": "echo npm",
            ".local/share/uv/tools/ruff/bin/ruff": "cat ~/.local/share/uv/tools/ruff/lib/data",
            "other/bin/tool": "echo tool",
        },
    )
    secrets = (".cargo/credentials.toml", ".nvm/versions/node/v9/etc/npmrc", ".pyenv/.env")
    secrets += (".local/share/keyrings/login", "other/.env", "other/bin/.env")
    write_tree(home, dict.fromkeys(secrets, SECRET) | {".rustup/settings.toml": "rust\n"})
    write_tree(home, {".local/share/uv/tools/ruff/lib/data": "ruff\n", ".local/bin/": ""})
    (home / ".local/bin/ruff").symlink_to(home / ".local/share/uv/tools/ruff/bin/ruff")
    (node := home / ".nvm/versions/node/v9/bin").mkdir()
    (node / "npm").symlink_to("../lib/node_modules/npm/cli")
    folders = [
        home / each for each in (".pyenv/shims", ".cargo/bin", ".local/bin", "other/bin", "")
    ]
    script = "python9; cargo; npm; ruff; tool; grep -r canary ~; touch ~/.cargo/bin/x || echo fixed"
    done = sandboxed(script, env=with_path(node, *folders))
    assert output(done).split() == ["pyenv", "rust", "npm", "ruff", "tool", "fixed"]


def test_links_planted_on_the_path_bring_nothing_in(home, project, sandboxed):
    install(home, {"private/bin/tool": f"echo {SECRET}"})
    (project / "bin").mkdir()
    (project / "bin/tool").symlink_to(home / "private/bin/tool")
    (project / "scripts").symlink_to(home / "private")
    done = sandboxed("ls -A ~", env=with_path(project / "bin", project / "scripts"))
    assert output(done) == ".config\n.gitconfig\n"


def test_a_root_inside_a_toolchain_is_still_filtered(home, sandboxed):
    install(home, {"kit/bin/tool": "echo tool"})
    inner = write_tree(home / "kit/lib/app", {".env": SECRET, "a": ""})
    done = sandboxed("tool; ls -A; touch b", cwd=inner, env=with_path(home / "kit/bin"))
    assert output(done) == "tool\na\n"
    assert (inner / "b").exists()


def test_the_files_of_etc_are_the_hosts_and_read_only(sandboxed):
    script = "find /etc -maxdepth 1 -type f -perm -o=r -printf '%m ' -exec cksum {} ';' | sort"
    assert output(sandboxed(f"{script}; find /etc -type f -writable")) == sh(script, "/")


def test_certificates_named_by_the_environment_come_along(home, sandboxed):
    write_tree(home, {"certificates/company.pem": "authority\n", "certificates/own.key": SECRET})
    environment = {**os.environ, "SSL_CERT_FILE": str(home / "certificates/company.pem")}
    assert output(sandboxed("cat ~/certificates/*", env=environment)) == "authority\n"


def test_the_working_folder_survives_changes_on_the_host(tmp_path, project):
    other = write_tree(tmp_path / "other", {})
    script = "echo ready; read; until test -e new; do sleep 0.01; done; /bin/pwd -P"
    with running(script, project, other, cwd=project) as process:
        project.chmod(0o750)
        (project / "new").touch()
        assert process.communicate("\n", TIMEOUT)[0] == f"{project}\n"
