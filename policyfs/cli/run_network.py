"""The network's part of `policyfs run`: its options, its audit events and its last lines."""

import argparse
import functools
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

from policyfs.policy.decision import CONNECT, Decision, Verdict
from policyfs.policy.levels import PolicyError
from policyfs.policy.options import Options
from policyfs.sandbox.agents import agent_of
from policyfs.sandbox.network import Plan

ADVICE = (
    "`policyfs doctor` prints the fix; --host-network shares the host's network, "
    "and --no-network leaves none"
)
_HOSTS_SHOWN = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("network (by default the outside, but not this machine)")
    group.add_argument(
        "--port",
        action="append",
        default=[],
        metavar="N",
        help="a TCP port of the host's loopback that the command may use",
    )
    add = group.add_mutually_exclusive_group().add_argument
    add(
        "--allow-host",
        action="append",
        default=[],
        metavar="PATTERN",
        help="allow only such hosts, through a proxy: example.com, '*.example.com:443'",
    )
    add("--host-network", action="store_true", help="share the host's network, loopback and all")
    add("--no-network", action="store_true", help="leave the command only a loopback of its own")


def plan(
    arguments: argparse.Namespace,
    options: Options,
    project_ports: Sequence[int] = (),
    project_hosts: Sequence[Sequence[str]] = (),
) -> Plan:
    """`project_hosts` has the `allow_hosts` of each project file that has that key."""
    reach: Literal["outside", "host", "nothing"] = "outside"
    lists = [*project_hosts, *filter(None, [arguments.allow_host])]
    ports = _checked(arguments.port, lists)
    if agent := agent_of(arguments.program):
        lists = [[*each, *(f"{host}:443" for host in agent.hosts)] for each in lists]
    if arguments.host_network and lists:
        raise PolicyError("--host-network would get around the project file's allow_hosts")
    if arguments.host_network:
        reach = "host"
    elif arguments.no_network:
        reach = "nothing"
    else:
        ports += project_ports
    return Plan(reach, ports, lists, functools.partial(_record_refusal, options))


def _checked(ports: Sequence[str], lists: Sequence[Sequence[str]]) -> list[int]:
    if not ports and not lists:
        return []  # the import would delay the daemon's start
    from policyfs.sandbox.network.hosts import parse_pattern, parse_port

    try:
        for patterns in lists:
            for pattern in patterns:
                parse_pattern(pattern)
        return [*map(parse_port, ports)]
    except ValueError as error:
        raise PolicyError(str(error)) from None


def _record_refusal(options: Options, mountpoint: str, target: str, reason: str) -> None:
    """The event is on disk before the command hears of the refusal."""
    from policyfs.audit import AuditLog

    log = AuditLog(options, mountpoint)
    log.record(Decision(Verdict.DENY, CONNECT, target, reason=reason), 0, os.geteuid())
    log.close()


def closing_lines(report: Mapping[str, Any]) -> Iterator[str]:
    if report.get("died"):
        yield "the network's helper died while the command ran; there was no network from then on"
    if taken := report.get("taken"):
        ports = ", ".join(map(str, taken))
        yield f"the host uses these ports itself, so it could not reach the command's: {ports}"
    by_remedy: dict[str, list[str]] = {}
    for target, is_local in report.get("refused", {}).items():
        local = "a local address: --port N opens a port of the host's loopback"
        by_remedy.setdefault(
            local if is_local else "not allowed by --allow-host or allow_hosts", []
        ).append(target)
    for remedy, targets in by_remedy.items():
        more = "" if len(targets) <= _HOSTS_SHOWN else " and more, which `policyfs log` has"
        yield f"refused to connect to {', '.join(targets[:_HOSTS_SHOWN])}{more} ({remedy})"
