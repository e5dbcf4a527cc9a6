"""Runs pasta, which turns the packets of the sandbox's device into sockets on the host.

It forwards no port: it can publish the sandbox's only on every address of the host.
"""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
from pathlib import Path

from policyfs.linux import syscalls
from policyfs.sandbox import SandboxError
from policyfs.sandbox.network import netlink
from policyfs.sandbox.network.namespace import Namespace

DEVICE = "tap0"
# Given its addresses, pasta needs no route on the host, so it starts offline or behind a VPN.
# RFC 7335 keeps the IPv4 ones off every real network. The IPv6 prefix is a random private one.
ADDRESS4, ADDRESS6 = "192.0.0.6", "fd7c:91e4:36ab::2"
_IPV4 = ("--address", ADDRESS4, "--netmask", "30", "--gateway", "192.0.0.5")
_IPV6 = ("--address", ADDRESS6, "--gateway", "fd7c:91e4:36ab::1")
_OPTIONS = (
    *("--foreground", "--quiet", "--config-net", "--no-map-gw", "--no-dhcp", "--no-dhcpv6"),
    *("--tcp-ports", "none", "--udp-ports", "none", "--tcp-ns", "none", "--udp-ns", "none"),
    *("--ns-ifname", DEVICE, "--mac-addr", "02:70:66:73:00:01", "--dns", "none", *_IPV4),
    # Newer versions close every descriptor but the standard ones.
    *("--netns", "/proc/self/fd/0", "--no-netns-quit", "--pid", "/proc/self/fd/1"),
)
# The least, the first and the most. Debian 13's pasta drops what the host's socket has no room
# for, and with more than this under way an upload stalls for seconds.
_SEND_BUFFER_BYTES = "4096 16384 262144"
_TUN = "/dev/net/tun"


class Pasta:
    """The kernel kills it when the thread that made it ends."""

    def __init__(self, namespace: Namespace) -> None:
        if not (program := shutil.which("pasta")):
            raise SandboxError("pasta is not installed (its package is passt)")
        try:
            os.close(os.open(_TUN, os.O_RDWR))  # pasta's own words do not name the cause
        except OSError as error:
            raise SandboxError(f"pasta needs {_TUN}: {error.strerror}") from None
        helper, gid = os.getpid(), os.getegid()

        def prepare() -> None:
            if os.geteuid() != 0:
                syscalls.keep_capabilities_across_exec()
            syscalls.signal_at_parents_end(signal.SIGKILL)
            if os.getppid() != helper:
                os._exit(1)

        self._process = subprocess.Popen(
            [program, *_OPTIONS, *_ipv6_options(), "--runas", f"{os.geteuid()}:{gid}"],
            stdin=namespace.fd,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            preexec_fn=prepare,  # noqa: PLW1509 (it takes no lock)
        )
        namespace.call(lambda: _tune(gid))

    def wait_until_ready(self) -> None:
        assert self._process.stdout
        assert self._process.stderr
        if not self._process.stdout.readline():  # its pid
            lines = os.fsdecode(self._process.communicate()[1]).splitlines()
            words = [each for each in lines if each.strip() and "to syslog" not in each]
            cause = "; ".join(dict.fromkeys(words[-3:])) or f"status {self._process.returncode}"
            raise SandboxError(f"pasta failed: {cause}")
        self._process.stderr.close()  # a full pipe would stop it

    def has_ended(self) -> bool:
        return self._process.poll() is not None

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()


def _tune(gid: int) -> None:
    with contextlib.suppress(OSError):  # a container's /proc/sys is read-only
        Path("/proc/sys/net/ipv4/tcp_wmem").write_text(_SEND_BUFFER_BYTES)
        Path("/proc/sys/net/ipv4/ping_group_range").write_text(f"{gid} {gid}")


def _ipv6_options() -> list[str]:
    """pasta wants the name of a device, and speaks IPv6 only if that has a link-local address."""
    with netlink.Netlink() as host:
        addresses = [each for each in host.addresses() if each[0].version == 6]
    devices = [device for address, device in addresses if address.is_link_local]
    if devices and any(not (each.is_link_local or each.is_loopback) for each, _ in addresses):
        return ["--interface", socket.if_indextoname(devices[0]), *_IPV6]
    return ["--interface", "lo", "--ipv4-only"]
