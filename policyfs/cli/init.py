import argparse
import json
import os
import shlex
from typing import Any

from policyfs.cli.terminal import tell
from policyfs.policy.levels import PolicyError
from policyfs.policy.options import Options

EXAMPLES = """\
  policyfs init
  policyfs init --absent ~/app
  policyfs init -o ~/app-levels.json ~/app"""

_DEFAULT_NAME = "policyfs.json"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("root", nargs="?", default=".", metavar="ROOT", help="default: the current folder")
    add("-o", "--output", metavar="FILE", help=f"default: {_DEFAULT_NAME} in ROOT")
    add(
        "--absent",
        action="store_true",
        help="also keep an agent from creating the known CI, agent and editor configs",
    )
    add("--json", action="store_true", help="print JSON")


def run(arguments: argparse.Namespace) -> int:
    from policyfs.cli.screen import nearby, progress
    from policyfs.fs.assemble import assemble
    from policyfs.owner.history import secrets_in_history
    from policyfs.owner.suggestions import level_file_text, suggest
    from policyfs.owner.survey import survey

    options = Options(roots=(os.path.expanduser(arguments.root),), git="hidden")
    guarded = assemble(options, tell)
    root = guarded.gate.classifier.roots.paths[0]
    file = os.path.abspath(arguments.output or os.path.join(root, _DEFAULT_NAME))
    with progress() as report_progress:
        found = survey(guarded, report_progress)
        suggestions = suggest(guarded, found, arguments.absent)
    _write_new(file, level_file_text(suggestions))
    for path, why in found.unreadable.items():
        tell(f"{path} was not searched: {why}")

    gate = assemble(options._replace(level_file=file), tell).gate
    history = secrets_in_history(gate, found, tell)
    policy = f"-c {_word(nearby(file))} --git safe {_word(nearby(root))}"
    report = {
        "file": file,
        "rules": [{**each._asdict(), "level": each.level.label} for each in suggestions],
        "history": history,
        "next": [f"policyfs check {policy}", f"policyfs run {policy} -- bash"],
    }
    if arguments.json:
        print(json.dumps(report, indent=2))
    else:
        _show(report)
    return 0


def _write_new(path: str, text: str) -> None:
    try:
        file = open(path, "x", encoding="utf-8")  # noqa: SIM115
    except FileExistsError:
        raise PolicyError(f"{path} exists already; edit it, or name a new file with -o") from None
    try:
        with file:
            file.write(text)
    except OSError:
        os.unlink(path)  # half a file would stop the next attempt
        raise


def _word(path: str) -> str:
    return shlex.quote(f"./{path}" if path.startswith(("-", "~")) else path)


def _show(report: dict[str, Any]) -> None:
    from policyfs.cli.screen import Line, coloured, columns, counted, heading, nearby, show

    rules = report["rules"]
    lines: list[Line] = [
        [(f"Wrote {nearby(report['file'])} with {counted(len(rules), 'rule')}.", "bold")],
        *columns(
            [
                [coloured(each["level"]), (each["pattern"], ""), (each["why"], "dim")]
                for each in rules
            ]
        ),
        [("The built-in rules hide .env, private keys and the like as well.", "")],
    ]
    for worktree, paths in report["history"].items():
        held = f"holds {counted(len(paths), 'hidden path')}, such as {nearby(paths[0])}"
        warning = f"The git history of {worktree} {held}, so --git safe will hide its .git."
        lines += [[], [(warning, "yellow")]]
    lines += heading("Look the file over. It applies only when given with -c:")
    show([*lines, *([(f"  {command}", "cyan")] for command in report["next"])])
