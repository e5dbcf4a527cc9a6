"""What the command cannot reach. Every file, socket and key here is the test's own."""

import ctypes
import os
import shlex
import socket
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

import policyfs
from policyfs.owner import fixes
from tests.plain_user import as_plain_user
from tests.sandbox.helpers import SECRET, descendants, output, refusal, running
from tests.support import POLICYFS, TIMEOUT, run, sh, snapshot, write_levels, write_rego, write_tree

EVERY_ROUTE = r"""
cat notes
cat .env "$PWD/.env" ../root/.env second-name link ../beside
for each in /proc/[0-9]*; do cat "$each/root$PWD/.env" "$each/cwd/.env"; done
cat /proc/self/fd/7/.env /proc/self/fd/8
here=$PWD; cd /
umount -l "$here"; cat "$here/.env"
unshare -Urm sh -c 'umount -l "$1"; cat "$1/.env"' - "$here"
grep -E '^(Cap|NoNewPrivs)' /proc/self/status
"""
CONNECT = """
import socket, sys
for address in sys.argv[1:]:
    kind = socket.AF_INET if address.isdigit() else socket.AF_UNIX
    target = ("127.0.0.1", int(address)) if address.isdigit() else address.replace("@", "\\0")
    print("closed" if socket.socket(kind).connect_ex(target) else "open")
"""


def as_caller(script, cwd):
    return run("bash", "-c", script, cwd=cwd)


@pytest.mark.parametrize("start", [as_caller, as_plain_user])
def test_no_route_leads_to_a_hidden_file(tmp_path, project, start):
    os.link(project / ".env", project / "second-name")
    (project / "link").symlink_to(project / ".env")
    (tmp_path / "beside").write_text(SECRET)
    script = f"cd root; policyfs run -- bash -c {shlex.quote(EVERY_ROUTE)} 7<. 8<.env </dev/null"
    none = "".join(f"Cap{each}:\t{0:016}\n" for each in ("Inh", "Prm", "Eff", "Bnd", "Amb"))
    assert output(start(script, tmp_path)) == f"open\n{none}NoNewPrivs:\t1\n"


def test_secrets_made_or_saved_anew_after_the_start_stay_hidden(project):
    (project / "a.key").write_text(SECRET)
    with running("echo ready; read; cat .env.local a.key late; ls -A", cwd=project) as process:
        write_tree(project, {".env.local": SECRET, "new": SECRET, "late": "late\n"})
        (project / "new").replace(project / "a.key")
        assert process.communicate("\n", TIMEOUT)[0] == "late\nlate\nnotes\n"


def test_git_history_does_not_give_up_a_secret(project, sandboxed):
    sh("git init -q; git add -A; git commit -qm one", project)
    done = sandboxed("git show HEAD:.env")
    assert "withheld" in output(done)
    assert SECRET not in done.stdout


def test_levels_and_rego_hold(tmp_path, project, sandboxed):
    write_tree(project, {"a.lock": "locked\n", "b.txt": SECRET})
    levels = write_levels(tmp_path / "levels.json", {"*.lock": "read_only"})
    rego = write_rego(tmp_path / "p.rego", 'allow if not endswith(input.path, ".txt")')
    before = snapshot(project)
    script = "echo x >a.lock; echo x >new.lock; cat a.lock b.txt"
    assert sandboxed(script, "-c", levels, "--rego", rego).stdout == "locked\n"
    assert snapshot(project) == before


def test_home_and_tmp_are_private_and_the_rest_is_read_only(tmp_path, home, sandboxed):
    name = f"policyfs-test-{uuid.uuid4().hex}"
    script = f"""
        ls -A ~; touch ~/{name} /tmp/{name} /var/tmp/{name} /dev/shm/{name} && echo written
        for each in / /dev /usr /etc /usr/bin; do test -w $each && echo $each; done; true"""
    assert output(sandboxed(script)) == ".config\n.gitconfig\nwritten\n"
    for folder in (home, "/tmp", "/var/tmp", "/dev/shm"):
        assert not os.path.exists(f"{folder}/{name}")


def test_the_callers_processes_are_out_of_sight(sandboxed):
    assert output(sandboxed("echo /proc/[0-9]*")) == "/proc/1 /proc/2\n"


def test_sockets_of_the_host_are_closed_and_the_network_is_optional(tmp_path, project, sandboxed):
    abstract = f"@policyfs-test-{uuid.uuid4().hex}"
    with (
        socket.create_server(("127.0.0.1", 0)) as port,
        socket.create_server(str(tmp_path / "s"), family=socket.AF_UNIX),
        socket.create_server(str(project / "s"), family=socket.AF_UNIX),
        socket.create_server(abstract.replace("@", "\0"), family=socket.AF_UNIX),
    ):
        addresses = [str(port.getsockname()[1]), abstract, f"{tmp_path}/s", f"{project}/s"]
        script = shlex.join([sys.executable, "-c", CONNECT, *addresses])
        assert sh(script, project).split() == ["open"] * 4
        by_name = "closed" if landlock_has_scopes() else "open"
        shared = output(sandboxed(script, "--host-network"))
        assert shared.split() == ["open", by_name, "closed", "closed"]
        assert output(sandboxed(script)).split() == ["closed"] * 4
        assert output(sandboxed(script, "--no-network")).split() == ["closed"] * 4


def landlock_has_scopes():
    return ctypes.CDLL(None).syscall(444, None, ctypes.c_long(0), 1) >= 6


def test_the_kernel_keyring_is_closed(sandboxed):
    keyctl = {"x86_64": 250, "aarch64": 219}[os.uname().machine]
    own_thread_keyring = f"import ctypes; print(ctypes.CDLL(None).syscall({keyctl}, 0, -1, 1))"
    assert output(sandboxed(shlex.join([sys.executable, "-c", own_thread_keyring]))) == "-1\n"


@pytest.mark.root
def test_root_gets_no_more_of_the_system_than_other_users(sandboxed):
    script = r"""
        while read -r each; do : <"$each" && echo "$each"; done
        find /proc/sys /sys -type f -writable ! -samefile /dev/null
        mkdir /tmp/nested; unshare -Um --keep-caps --propagation unchanged \
            mount -t tmpfs none /tmp/nested && echo mounted
        test -r /etc/passwd"""
    closed_to_others = "-type f -perm -u=r ! -perm -o=r"
    search = f"find /etc /proc/sys {closed_to_others}; find /proc -maxdepth 1 {closed_to_others}"
    paths = run("bash", "-c", search).stdout
    assert "/etc/shadow\n" in paths
    assert output(sandboxed(script, input=paths)) == ""


def test_a_plain_user_can_nest_another_sandbox(project):
    nested = "bwrap --unshare-all --ro-bind / / --proc /proc --dev /dev cat notes .env"
    assert as_plain_user(f"policyfs run -- {nested}", project).stdout == "open\n"


def test_a_folder_as_a_standard_stream_is_refused(project, sandboxed):
    folder = os.open(project, os.O_RDONLY)
    # Python itself refuses one as its standard input.
    done = sandboxed("touch ran", capture_output=False, stdout=folder, stderr=subprocess.PIPE)
    os.close(folder)
    assert done.returncode != 0
    assert "folder" in done.stderr or "directory" in done.stderr
    assert not (project / "ran").exists()


def test_a_redirected_file_cannot_be_reopened_in_another_mode(tmp_path, project):
    write_tree(tmp_path, {"input": "kept\n", "log": SECRET})
    inner = "timeout 0.2 cat /proc/self/fd/1 >copy; echo changed >/proc/self/fd/0; echo added"
    sh(f"{POLICYFS} run -- bash -c '{inner}' <../input >>../log", project)
    assert (tmp_path / "input").read_text() == "kept\n"
    assert (tmp_path / "log").read_text() == f"{SECRET}added\n"
    assert SECRET not in (project / "copy").read_text()


def test_programs_and_modules_in_the_project_are_not_run_outside(tmp_path, project, sandboxed):
    marker = tmp_path / "ran-outside"
    programs = {
        f"bin/{name}": f"#!/bin/sh\n: >{marker}\n" for name in ("bwrap", "git", "fusermount3")
    }
    write_tree(project, {**programs, "trio.py": f"open({str(marker)!r}, 'w')"})
    sh(f"chmod +x bin/*; git init -q; git config core.fsmonitor {project}/bin/git", project)
    path = f"{project}/bin:bin:{os.environ['PATH']}"
    done = sandboxed("echo $PATH", env={**os.environ, "PATH": path, "PYTHONPATH": str(project)})
    assert output(done) == f"{path}\n"
    assert f"loads code from {project}" in done.stderr
    assert not marker.exists()


def test_the_daemon_holds_no_descriptor_of_the_callers(project):
    kept, given = os.pipe()
    with running("echo ready; read", cwd=project, pass_fds=[given]) as process:
        daemon = descendants(process.pid)[0]
        held = {os.path.realpath(each) for each in Path(f"/proc/{daemon}/fd").iterdir()}
        assert "/dev/fuse" in held
        assert not any(each.endswith(f"pipe:[{os.fstat(kept).st_ino}]") for each in held)
    os.close(kept)
    os.close(given)


def test_the_command_does_not_run_without_its_sandbox(tmp_path, project, sandboxed):
    failing = "#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied' >&2; exit 1"
    (write_tree(tmp_path / "tools", {"bwrap": failing}) / "bwrap").chmod(0o755)
    environment = {**os.environ, "PATH": f"{tmp_path}/tools:{os.environ['PATH']}"}
    assert "setting up uid map" in refusal(sandboxed("touch ran", env=environment))
    assert not (project / "ran").exists()


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"kernel.apparmor_restrict_unprivileged_userns": 1}, "AppArmor"),
        ({"user.max_user_namespaces": 0}, "user.max_user_namespaces"),
        ({"kernel.apparmor_restrict_unprivileged_userns": 0}, "what this machine lacks"),
    ],
)
def test_the_advice_names_the_obstacle(monkeypatch, settings, named):
    monkeypatch.setattr(fixes, "setting", settings.get)
    assert named in fixes.sandbox_advice()


def test_policyfs_own_code_is_read_only_inside_a_root(sandboxed):
    package = os.path.dirname(os.path.realpath(policyfs.__file__))
    script = "test -r client.py && ! test -w client.py && ! test -w ."
    done = sandboxed(script, "--git", "hidden", os.path.dirname(package), cwd=package)
    assert done.returncode == 0
    assert f"loads code from {package}," not in done.stderr
