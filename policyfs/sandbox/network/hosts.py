"""The patterns of `--allow-host`, and the hosts that they are matched against."""

import contextlib
import re
from ipaddress import ip_address
from typing import NamedTuple

_HOST_AND_PORT = re.compile(r"(?:\[(?P<ipv6>[^]]+)\]|(?P<name>[^:]+))(?::(?P<port>[0-9]{1,5}))?")
_NAME = re.compile(r"[a-z0-9_-]+(\.[a-z0-9_-]+)*")
_MAX_NAME_LENGTH, _MAX_PORT = 253, 65535


class Target(NamedTuple):
    host: str  # in lower-case ASCII, or an address in its shortest form
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class Pattern(NamedTuple):
    host: str  # a leading * stands for anything
    port: int | None

    def matches(self, target: Target) -> bool:
        if self.port not in (None, target.port):
            return False
        if self.host.startswith("*"):
            return target.host.endswith(self.host[1:])
        return target.host == self.host


def parse_pattern(text: str) -> Pattern:
    """Raises ValueError with a line for the user."""
    try:
        host, port = _split(text.strip())
        if host == "*":
            return Pattern(host, port)
        if not host.startswith("*."):
            return Pattern(_normal(host), port)
        if (domain := _normal(host[2:])).rpartition(".")[2].isdigit():
            raise ValueError("a wildcard is for names")
        return Pattern(f"*.{domain}", port)
    except ValueError:
        raise ValueError(
            f"{text!r} is no host pattern; write one host, as example.com, *.example.com or an "
            "IP address, with :PORT if you like"
        ) from None


def parse_target(authority: str, default_port: int) -> Target:
    """Raises ValueError unless every resolver would read the host as we do."""
    host, port = _split(authority)
    return Target(_normal(host), port or default_port)


def parse_port(text: str) -> int:
    if not (re.fullmatch(r"[0-9]{1,5}", text.strip()) and 0 < int(text) <= _MAX_PORT):
        raise ValueError(f"{text!r} is no port from 1 to {_MAX_PORT}")
    return int(text)


def _split(text: str) -> tuple[str, int | None]:
    if found := _HOST_AND_PORT.fullmatch(text):
        return found["ipv6"] or found["name"], parse_port(found["port"]) if found["port"] else None
    return text, None  # perhaps an IPv6 address without its brackets


def _normal(host: str) -> str:
    with contextlib.suppress(ValueError):
        if "%" not in host:
            return str(ip_address(host))
    name = host.removesuffix(".").encode("idna").decode().lower()
    if len(name) > _MAX_NAME_LENGTH or not _NAME.fullmatch(name):
        raise ValueError(f"{host!r} is no host name")
    return name
