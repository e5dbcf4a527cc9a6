"""The last line of `policyfs run`: which files were refused, and what would change that."""

import os
import shlex
from collections.abc import Iterable, Mapping
from typing import Any

from policyfs.policy.decision import CHANGES, Decision, Verdict
from policyfs.policy.options import Options
from policyfs.policy.rules.builtin import GIT_FOLDER, SECRET_SOURCE

_NAMES_SHOWN = 3  # for each remedy


def refusal_line(reported: Iterable[Mapping[str, Any]], options: Options) -> str | None:
    by_remedy: dict[str, list[str]] = {}
    for fields in reported:
        decision = Decision(**{**fields, "verdict": Verdict(fields["verdict"])})
        if _was_real(decision):
            by_remedy.setdefault(_remedy(decision, options), []).append(_short(decision.path))
    parts = [f"{_listed(paths)} ({remedy})" for remedy, paths in by_remedy.items()]
    if not parts:
        return None
    if options.audit != "off" and any(len(paths) > _NAMES_SHOWN for paths in by_remedy.values()):
        chosen = ["--audit-log", options.audit_log] if options.audit_log else []
        parts.append(f"`{shlex.join(['policyfs', 'log', *chosen])}` has them all")
    return f"refused {'; '.join(parts)}"


def _was_real(decision: Decision) -> bool:
    """A look for a name that does not exist would have failed without us."""
    attempt = decision.verdict is Verdict.DENY and decision.operation in CHANGES
    return attempt or os.path.lexists(decision.path)


def _remedy(decision: Decision, options: Options) -> str:
    if decision.cause == "readonly":
        return "leave out --readonly to allow changes"
    if decision.cause == "chain":
        return "denied by the Rego chain; `policyfs explain PATH` says why"
    if decision.cause != "level":
        return decision.reason
    if SECRET_SOURCE in decision.reason:
        if decision.reason.startswith("hidden") and decision.operation not in CHANGES:
            return "secret: --redact shows a masked copy, --not-secret NAME the real one"
        return "secret: --not-secret NAME opens it"
    if str(GIT_FOLDER) in decision.reason:
        return "--git safe shows the repository"
    return "`policyfs explain PATH` names the rule"


def _short(path: str) -> str:
    try:
        return path.removeprefix(f"{os.getcwd()}/")
    except FileNotFoundError:  # the command has removed our working folder
        return path


def _listed(paths: list[str]) -> str:
    more = len(paths) - _NAMES_SHOWN
    return ", ".join(paths[:_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")
