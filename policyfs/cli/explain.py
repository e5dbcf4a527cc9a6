import argparse
import json
import os
from typing import Any

from policyfs.cli.policy_arguments import add_policy_arguments, policy_options
from policyfs.cli.terminal import tell

EXAMPLES = """\
  policyfs explain .env
  policyfs explain -c policyfs.json config/prod.yml
  policyfs explain --rego team.rego ~/app/notes.md --to ~/app/docs/notes.md ~/app"""

_MOOT = {
    "file": ("readdir", "readlink", "mkdir", "symlink"),
    "folder": ("readlink", "readFile", "appendFile", "copyFile", "symlink"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("path", metavar="PATH", help="a real path; it need not exist")
    add("roots", nargs="*", metavar="ROOT", help="default: the current folder")
    add(
        "--to",
        metavar="PATH",
        help="the destination of rename, copyFile and symlink (default: a new name near PATH)",
    )
    add("--json", action="store_true", help="print JSON")
    add_policy_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    from policyfs.fs.assemble import assemble
    from policyfs.owner.explanation import explain
    from policyfs.policy.notices import other_git_default

    options = policy_options(arguments, arguments.roots, or_here=True)
    gate = assemble(options, tell).gate
    for line in other_git_default(gate.policy):
        tell(line)
    found = explain(gate, _absolute(arguments.path), arguments.to and _absolute(arguments.to))
    place = found.place
    report = {
        "path": found.path,
        "type": found.kind,
        "roots": gate.classifier.roots.paths,
        "level": place.level.label if place else None,
        "rule": str(place.rule) if place and place.level else None,
        "reason": place.finding.value if place and place.finding else None,
        "inherited_from": found.inherited_from if place else None,
        "operations": [
            {
                "operation": request.operation,
                "destination": request.destination,
                "recursive": bool(request.recursive),
                "verdict": verdict.value,
                "reason": reason,
            }
            for request, verdict, reason in found.answers
        ],
    }
    if arguments.json:
        print(json.dumps(report, indent=2))
    else:
        _show(report)
    return 0


def _absolute(path: str) -> str:
    """Not abspath: what `..` means after a symlink is for the gate to find."""
    return os.path.join(os.getcwd(), os.path.expanduser(path))


def _show(report: dict[str, Any]) -> None:
    from policyfs.cli.screen import Line, coloured, columns, nearby, show

    if report["level"] is None:
        roots = ", ".join(report["roots"])
        show([[(report["path"], "bold"), (f" is outside the roots ({roots}): no access", "red")]])
        return
    facts: list[Line] = [
        [("level", "dim"), coloured(report["level"])],
        [("rule", "dim"), (report["rule"] or "none restricts it", "")],
    ]
    if report["reason"]:
        facts.append([("content", "dim"), (report["reason"], "")])
    if report["inherited_from"]:
        facts.append([("inherited from", "dim"), (report["inherited_from"], "")])
    verdicts: list[Line] = []
    for each in report["operations"]:
        what = each["operation"] + (" (recursive)" if each["recursive"] else "")
        if each["destination"]:
            what += f" to {nearby(each['destination'])}"
        moot = each["operation"] in _MOOT.get(report["type"], ())
        note = each["reason"] or (f"but not for a {report['type']}" if moot else "")
        verdicts.append([(what, "dim" if moot else ""), coloured(each["verdict"]), (note, "dim")])
    title = [(report["path"], "bold"), (f" ({report['type'] or 'does not exist'})", "dim")]
    show([title, *columns(facts), [], *columns(verdicts)])
