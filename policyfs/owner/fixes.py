"""The commands that mend what `doctor` finds, for this machine."""

import contextlib
import os
import platform
import shlex
import shutil
from pathlib import Path
from stat import S_ISUID

_INSTALLERS = {
    "debian": "apt install",
    "fedora": "dnf install",
    "arch": "pacman -S",
    "suse": "zypper install",
    "alpine": "apk add",
}
_APPARMOR = "kernel.apparmor_restrict_unprivileged_userns"
# Each sysctl that turns user namespaces off when it is 0, and a value that turns them on.
_NAMESPACE_SWITCHES = {"user.max_user_namespaces": 16384, "kernel.unprivileged_userns_clone": 1}
FUSE_DEVICE = (
    "sudo modprobe fuse\n"
    "# in a container, start it with: --device /dev/fuse --cap-add SYS_ADMIN"
    " --security-opt apparmor=unconfined"
)
TUN_DEVICE = "sudo modprobe tun\n# in a container, start it with: --device /dev/net/tun"
NETWORK = (
    "sudo modprobe -a sch_ingress cls_bpf tcp_diag\n"
    "# in a container, start it with: --cap-add NET_ADMIN\n"
    "# if AppArmor or SELinux confines pasta, `sudo dmesg` shows what it denied"
)
KERNEL = (
    "# install Linux 5.6 or later; for WSL, run `wsl --update` and use WSL 2\n"
    "# in a container, let its seccomp profile allow openat2"
)
CONTAINER = (
    "# in a container, start it with: --cap-add SYS_ADMIN --security-opt apparmor=unconfined"
    " --security-opt seccomp=unconfined --security-opt systempaths=unconfined"
)


def install(package: str) -> str:
    with contextlib.suppress(OSError):
        release = platform.freedesktop_os_release()
        for family in f"{release['ID']} {release.get('ID_LIKE', '')}".split():
            if family in _INSTALLERS:
                return f"sudo {_INSTALLERS[family]} {package}"
    return f"# install the package {package}"


def open_device(path: str) -> str:
    return f"sudo chmod 666 {path}\n# in a container, start it with: --device {path}"


def setting(name: str) -> int | None:
    """A sysctl's value, if this kernel has it."""
    try:
        with open(f"/proc/sys/{name.replace('.', '/')}") as file:
            return int(file.read())
    except OSError:
        return None


def change_setting(name: str, value: int) -> str:
    return f"echo {name}={value} | sudo tee -a /etc/sysctl.d/60-policyfs.conf\nsudo sysctl --system"


def raise_inotify_limit(what: str, at_least: int) -> str:
    name = f"fs.inotify.max_user_{what}"
    return change_setting(name, max(at_least, 2 * (setting(name) or 0)))


def mounting() -> str:
    """A plain user mounts through fusermount3, which must be able to become root."""
    helper = os.path.realpath(shutil.which("fusermount3") or "/usr/bin/fusermount3")
    if os.geteuid() != 0 and not os.stat(helper).st_mode & S_ISUID:
        return f"sudo chmod u+s {shlex.quote(helper)}"
    if os.geteuid() != 0 and b"NoNewPrivs:\t1" in Path("/proc/self/status").read_bytes():
        return (
            "# no_new_privs keeps fusermount3 from mounting: start policyfs outside this sandbox,\n"
            "# or set NoNewPrivileges=no in the systemd unit"
        )
    return CONTAINER


def _namespace_obstacle() -> str | None:
    off = (name for name in _NAMESPACE_SWITCHES if setting(name) == 0)
    return next(off, _APPARMOR if setting(_APPARMOR) == 1 else None)


def sandbox_advice() -> str:
    """One line for `run`, when bubblewrap has failed."""
    obstacle = _namespace_obstacle()
    if obstacle is None:
        return "`policyfs doctor` checks what this machine lacks"
    culprit = "AppArmor" if obstacle == _APPARMOR else f"the sysctl {obstacle}"
    return f"{culprit} restricts user namespaces; `policyfs doctor` prints the fix"


def user_namespaces() -> str:
    obstacle = _namespace_obstacle()
    if obstacle in _NAMESPACE_SWITCHES:
        return change_setting(obstacle, _NAMESPACE_SWITCHES[obstacle])
    if obstacle == _APPARMOR:
        bwrap = os.path.realpath(shutil.which("bwrap") or "/usr/bin/bwrap")
        profile = f"abi <abi/4.0>, profile bwrap {bwrap} flags=(unconfined) {{ userns, }}"
        return (
            "# AppArmor restricts user namespaces; this allows them for bubblewrap alone\n"
            f"echo {shlex.quote(profile)} | sudo tee /etc/apparmor.d/policyfs-bwrap\n"
            "sudo apparmor_parser -r /etc/apparmor.d/policyfs-bwrap"
        )
    return CONTAINER
