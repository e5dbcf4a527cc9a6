"""What a run was refused, from the audit log: grouped by the rule, with what would allow it."""

import os
import re
import shlex
from collections import defaultdict, deque
from collections.abc import Iterable
from typing import Any

from policyfs.owner.events import Event, LogReader, summarise
from policyfs.policy.decision import CHANGES
from policyfs.policy.locations import audit_logs
from policyfs.policy.options import Options
from policyfs.policy.rules.builtin import GIT_FOLDER, SECRET_SOURCE

_GROUPS_SHOWN, _PATHS_SHOWN = 100, 100
_EVENTS_KEPT = 200_000  # about what the log and its rotated copies hold
_BY_LEVEL = re.compile(r"(read_only|redacted|protected|hidden) \((.*)\)", re.DOTALL)
_LEVEL_FILES_RULE = re.compile(r"(?:(.*), )?rule \d+: ")
_IGNORE_FILES_LINE = re.compile(r"/(?:.*/)?([^/]+):(\d+): ")


class RefusalLog:
    """Follows one audit log, so that each line is read once."""

    def __init__(self, chosen: str | None) -> None:
        self._reader = LogReader(audit_logs(chosen))
        self._events = deque[Event](maxlen=_EVENTS_KEPT)

    def events(self) -> Iterable[Event]:
        new = self._reader.new_events(last_call=False)
        self._events.extend(each._replace(record={}) for each in new if each.verdict != "allow")
        return self._events


def grouped(events: list[Event], top: str, options: Options) -> dict[str, Any]:
    present = set(filter(os.path.lexists, {each.path for each in events if each.path}))
    by_reason, absent = defaultdict[str, list[Event]](list), set()
    for event in (each for each in events if not each.dropped):
        # A look for a name that does not exist would have failed without us.
        if event.path in present or (event.verdict == "deny" and event.operation in CHANGES):
            by_reason[event.reason].append(event)
        else:
            absent.add(event.path)
    ranked = sorted(by_reason.items(), key=lambda item: -len(item[1]))
    paths = {each.path for group in by_reason.values() for each in group}
    return {
        "groups": [_group(*each, top, options) for each in ranked[:_GROUPS_SHOWN]],
        "moreGroups": len(ranked[_GROUPS_SHOWN:]),
        "paths": len(paths),
        "absent": len(absent - paths),
        "dropped": sum(each.dropped for each in events),
        "recorded": options.audit != "off",
    }


def _group(reason: str, events: list[Event], top: str, options: Options) -> dict[str, Any]:
    by_path = summarise(events).by_path
    level, rule = found.groups() if (found := _BY_LEVEL.fullmatch(reason)) else (None, reason)
    return {
        "level": level,
        "rule": rule.removeprefix(f"{top}/"),
        "remedies": _remedies(level, rule, os.path.relpath(by_path[0][0], top), options),
        "paths": [
            {"name": os.path.relpath(path, top), **vars(tally)}
            for path, tally in by_path[:_PATHS_SHOWN]
        ],
        "morePaths": len(by_path[_PATHS_SHOWN:]),
    }


def _remedies(level: str | None, rule: str, name: str, options: Options) -> list[tuple[str, str]]:
    """Each is something to type, and what it does."""
    policy = [f"--rego={each}" for each in options.rego]
    policy += [f"--ignore-file={each}" for each in options.ignore_files]
    policy += ["-c", options.level_file] if options.level_file else []
    explain = shlex.join(["policyfs", "explain", *policy, f"./{name}"])
    if rule == "--readonly":
        return [("", "Leave out --readonly to allow changes.")]
    if rule.startswith(("leads to ", "same file as ")):
        return [(explain, "It has the level of that other name. This says why:")]
    if SECRET_SOURCE in rule:
        pattern = "./" + re.sub(r"[*?\[\]{}\\]", "?", name)
        masked = [("--redact", "Show a copy with its values masked:")] * (level == "hidden")
        return [*masked, (f"--not-secret {shlex.quote(pattern)}", "Open the real file:")]
    if str(GIT_FOLDER) in rule:
        return [("--git safe", "Show the repository without its secrets:")]
    if level and (found := _LEVEL_FILES_RULE.match(rule)):
        file = os.path.basename(found[1] or options.level_file or "the level file")
        return [("", f'In {file}, lower the level of this rule, or add the path to its "except".')]
    if level and (found := _IGNORE_FILES_LINE.match(rule)):
        return [("", f"In {found[1]}, remove line {found[2]}, or add the path after a !.")]
    if rule.startswith("policyfs: "):
        return [("", "No option opens what policyfs guards for its own sake.")]
    return [(explain, "Change the policy. This gives the verdict on each operation, and why:")]
