import argparse
import os
import re
import time
from collections import deque
from collections.abc import Iterable
from datetime import datetime, timedelta

from policyfs.cli.policy_arguments import parse_header
from policyfs.cli.terminal import tell
from policyfs.policy.decision import CONNECT, OPERATIONS
from policyfs.policy.levels import PolicyError
from policyfs.policy.locations import audit_logs

EXAMPLES = """\
  policyfs log -n 20
  policyfs log --follow
  policyfs log --summary --since 2h
  policyfs log --path '*.pem' --program cat --json"""

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_LINES_BEFORE_FOLLOWING = 10
_POLL_SECONDS = 0.1
_PROGRAM_NAME_BYTES = 15  # all that the kernel keeps


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--audit-log", metavar="FILE", help="default: $XDG_STATE_HOME/policyfs/audit.jsonl")
    add("-n", "--lines", type=_count, metavar="N", help="the last N events; a summary's top N")
    add("-f", "--follow", action="store_true", help="show the last 10, then each new event")
    add("--summary", action="store_true", help="count the events by path and by program")
    add("--json", action="store_true", help="print JSON Lines, or a summary as JSON")
    add = parser.add_argument_group("filters (repeat one to allow several values)").add_argument
    add("--since", type=_moment, metavar="WHEN", help="an age (90s, 10m, 2h, 3d) or an ISO time")
    for option, metavar, choices, text in (
        ("--path", "PATH", None, "a file, all in a folder, or a glob such as '*.pem'"),
        ("--program", "NAME", None, "the program that asked"),
        ("--operation", "NAME", sorted([*OPERATIONS, CONNECT]), "one of %(choices)s"),
        ("--verdict", "NAME", ["allow", "deny", "missing"], "one of %(choices)s"),
        ("--mount", "MOUNTPOINT", None, "the mount that was asked"),
        ("--mcp-header", "KEY=VALUE", None, "a header that the mount has"),
    ):
        plural = f"{option[2:].replace('-', '_')}s"
        add(
            option,
            action="append",
            default=[],
            dest=plural,
            metavar=metavar,
            choices=choices,
            help=text,
        )


def _count(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of lines")
    return int(text)


def _moment(text: str) -> datetime:
    try:
        if age := re.fullmatch(r"(\d+) *([smhdw])", text.strip().lower()):
            return datetime.now().astimezone() - timedelta(**{_UNITS[age[2]]: int(age[1])})
        return datetime.fromisoformat(text.strip()).astimezone()
    except (ValueError, OverflowError):
        fault = f"{text!r} is no age like 10m and no time like 2027-01-31T09:00"
        raise argparse.ArgumentTypeError(fault) from None


def run(arguments: argparse.Namespace) -> int:
    from policyfs.cli import log_report
    from policyfs.owner.events import Event, Filter, LogReader, is_glob, summarise

    if arguments.follow and arguments.summary:
        raise PolicyError("give --follow or --summary, not both")
    paths = audit_logs(arguments.audit_log)
    if not any(map(os.path.exists, paths)):
        if arguments.audit_log and not arguments.follow:
            raise PolicyError(f"{paths[0]}: there is no such audit log")
        tell(f"nothing has been logged in {paths[0]} yet")
    wanted = Filter(
        arguments.since,
        [os.path.realpath(each) for each in arguments.mounts],
        [form for each in arguments.paths for form in _forms(each, is_glob(each))],
        [os.fsdecode(os.fsencode(each)[:_PROGRAM_NAME_BYTES]) for each in arguments.programs],
        arguments.operations,
        arguments.verdicts,
        dict(map(parse_header, arguments.mcp_headers)),
    )
    reader, last = LogReader(paths), arguments.lines
    if arguments.follow and last is None and arguments.since is None:
        last = _LINES_BEFORE_FOLLOWING
    while True:
        events: Iterable[Event] = filter(wanted.admits, reader.new_events(not arguments.follow))
        if arguments.summary:
            log_report.show_summary(summarise(events), last, arguments.json)
        else:
            log_report.show_events(events if last is None else deque(events, last), arguments.json)
        if reader.skipped:
            tell(f"lines skipped, as damaged or of a newer version: {reader.skipped}")
        if not arguments.follow:
            return 0
        reader.skipped, last = 0, None
        time.sleep(_POLL_SECONDS)


def _forms(path: str, is_glob: bool) -> list[str]:
    """The log holds real paths, and a symlink's own if the request was about the link."""
    from policyfs.policy.policy import spellings

    path = os.path.expanduser(path)
    anywhere = [os.path.join("*", path)] if is_glob else []
    return anywhere + spellings(os.path.abspath(path))
