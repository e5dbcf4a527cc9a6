"""`mount -t fuse.policyfs` and fstab, through the real mount(8)."""

import sys

import pytest

from tests.plain_user import USER, in_namespaces
from tests.support import POLICYFS, REPO, run, write_levels, write_rego, write_tree

HELPER = REPO / "mount_helpers/mount.fuse.policyfs"


@pytest.fixture
def machine(tmp_path, root):
    """Runs a script where the helper and policyfs are installed; the host is left as it is."""
    write_tree(root, {"a.txt": "hello\n", "private.txt": "secret", ".env": "secret"})
    write_levels(tmp_path / "levels.json", {"private.txt": "hidden"})
    write_tree(tmp_path, {"view/": "", "sbin/": ""})
    (tmp_path / "sbin" / HELPER.name).symlink_to(HELPER)

    def start(script):
        preparation = [
            ["mount", "-t", "overlay", "-o", "lowerdir=sbin:/sbin", "overlay", "/sbin"],
            ["mount", "-t", "tmpfs", "tmpfs", "/run"],  # mount(8) keeps notes there
            ["mount", "-t", "tmpfs", "tmpfs", "/usr/local/bin"],
            ["ln", "-s", POLICYFS, "/usr/local/bin"],
        ]
        return in_namespaces(preparation, ["bash", "-ec", script], keep=tmp_path, cwd=tmp_path)

    return start


@pytest.mark.root
def test_mount_applies_the_policy_and_umount_ends_it(machine):
    done = machine("""
        mount -t fuse.policyfs -o config=levels.json root view
        findmnt -no FSTYPE view; ls -A view; echo more >>view/a.txt
        umount view; ls -A view; cat root/a.txt
    """)
    assert (done.returncode, done.stdout) == (0, "fuse.policyfs\na.txt\nhello\nmore\n"), done.stderr


@pytest.mark.root
def test_mount_can_be_told_another_namespace(machine):
    done = machine("""
        mkfifo ready; unshare --mount sh -c 'echo >ready; exec sleep 100' & read <ready
        mount -N $! -t fuse.policyfs "$PWD/root" "$PWD/view"
        ls -A view; nsenter -m -t $! ls -A "$PWD/view"
    """)
    assert (done.returncode, done.stdout) == (0, "a.txt\nprivate.txt\n"), done.stderr


@pytest.mark.root
def test_an_fstab_line_mounts_once_however_often_it_is_asked(machine, tmp_path):
    options = (
        f"defaults,nofail,_netdev,x-systemd.automount,ro,allow_other,config={tmp_path}/levels.json"
    )
    (tmp_path / "fstab").write_text(
        f"{tmp_path}/root {tmp_path}/view fuse.policyfs {options} 0 0\n"
    )
    done = machine(f"""
        mount -a -T fstab; mount -a -T fstab
        findmnt -no FSTYPE view; cd view
        setpriv --reuid={USER.pw_uid} ls -A
        touch new
    """)
    assert done.stdout == "fuse.policyfs\na.txt\n", done.stderr
    assert "Read-only file system" in done.stderr


@pytest.mark.root
def test_options_may_repeat_and_hold_commas_spaces_and_shell_syntax(machine, tmp_path):
    write_tree(tmp_path / "second", {"b.txt": "there\n"})
    write_rego(
        tmp_path / "one,$(two) .rego", 'allow if input.mcp_headers == {"a": "1", "b": "x,y"}'
    )
    done = machine("""
        options='rego="one,$(two) .rego",mcp_header=a=1,allowed-paths=second'
        mount -t fuse.policyfs -o "$options"',mcp_header="b=x,y"' root view
        cat view/root/a.txt view/second/b.txt; umount view
        mount -t fuse.policyfs -o "$options" root view
        cat view/root/a.txt
    """)
    assert done.stdout == "hello\nthere\n", done.stderr
    assert "Permission denied" in done.stderr


@pytest.mark.root
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("-o confg=levels.json", "confg"),
        ("-s -o confg=levels.json", "confg"),
        ("-o file=levels.json", "--file"),
        ("-o config=absent.json", "absent.json"),
        ("-o config=absent.json,config=levels.json", "only once"),
        ("-o readonly=no", "readonly"),
        ("""-o 'ro,config="levels.json'""", "unclosed quote"),
        ("-o noexec", "noexec"),
        ("-o user", "put `exec` after"),
        ("-o remount", "policy is fixed"),
    ],
)
def test_a_bad_option_mounts_nothing(machine, arguments, cause):
    done = machine(f"mount -t fuse.policyfs {arguments} root view || echo $?; ls -A view")
    assert done.stdout == "32\n"
    assert cause in done.stderr


@pytest.mark.root
def test_an_unclosed_quote_in_fstab_stops_only_its_own_line(machine, tmp_path):
    (tmp_path / "other view").mkdir()
    fstab = (
        f'{tmp_path}/root {tmp_path}/other\\040view/ fuse.policyfs ro,config="/a.json 0 0\n'
        f"{tmp_path}/root {tmp_path}/view fuse.policyfs config={tmp_path}/levels.json 0 0\n"
    )
    write_tree(tmp_path / "etc", {"fstab": fstab})
    done = machine("""
        mount -t overlay -o lowerdir=etc:/etc overlay /etc
        mount -a || true; ls -A "other view"; ls -A view
    """)
    assert done.stdout == "a.txt\n", done.stderr
    assert "unclosed quote" in done.stderr


@pytest.mark.root
def test_a_fake_mount_mounts_nothing(machine):
    done = machine("mount -f -t fuse.policyfs root view; ls -A view")
    assert (done.returncode, done.stdout) == (0, ""), done.stderr


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("config=", "empty value"),
        ('rego=""', "empty value"),
        ('config="levels.json', "unclosed quote"),
        ("ro, config=levels.json", "unknown option ' config'"),
        ("Config=levels.json", "unknown option 'Config'"),
        ("=levels.json", "unknown option"),
        ("help", "help"),
        ("foreground", "never return"),
    ],
)
def test_options_that_would_quietly_do_something_else_are_refused(root, tmp_path, options, cause):
    done = run(sys.executable, HELPER, root, tmp_path / "view", "-o", options)
    assert done.returncode == 32
    assert cause in done.stderr
    assert not (tmp_path / "view").exists()
