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

_LEFT_OUT_SHOWN = 40


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("root", nargs="?", default=".", metavar="ROOT", help="default: the current folder")
    add("-o", "--output", metavar="FILE", help="default: policyfs.json in ROOT")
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
    from policyfs.policy.rules.builtin import PROJECT_FILE
    from policyfs.policy.rules.level_file import parse_level_file
    from policyfs.policy.trust import trust

    root = os.path.realpath(os.path.expanduser(arguments.root))
    project_file = os.path.join(root, PROJECT_FILE.text)
    folder, name = os.path.split(os.path.abspath(arguments.output or project_file))
    file = os.path.join(os.path.realpath(folder), name)
    if os.path.lexists(file):
        raise _exists(file)
    guarded = assemble(Options(roots=(root,), git="hidden"), lambda _: None)
    with progress() as report_progress:
        found = survey(guarded, report_progress)
        rules, left_out, unread = suggest(guarded, found, arguments.absent)
    text = level_file_text(rules)
    parse_level_file(text, file)  # a file that does not load would stop every command
    _write_new(file, text)
    if file == project_file:
        trust(file, text)
    for path, why in found.unreadable.items():
        tell(f"{path} was not searched: {why}")
    for path in unread:
        tell(f"{path} was not read: it is a symlink, and not to such a file in the project")

    gate = assemble(Options(roots=(root,), level_file=file), lambda _: None).gate
    given = "" if file == project_file else f" -c {_word(nearby(file))} --git safe"
    policy = f"{given} {_word(nearby(root))}"
    report = {
        "file": file,
        "trusted": file == project_file,
        "rules": [
            {"pattern": pattern, "level": level.label, "except": exceptions, "why": why}
            for pattern, level, why, exceptions in rules
        ],
        "left_out": [{"pattern": each.pattern, "from": each.file} for each in left_out],
        "history": secrets_in_history(gate, found, tell),
        "next": [f"policyfs check{policy}", f"policyfs run{policy} -- bash"],
    }
    if arguments.json:
        print(json.dumps(report, indent=2))
    else:
        _show(report)
    return 0


def _exists(path: str) -> PolicyError:
    return PolicyError(f"{path} exists already; edit it, or name a new file with -o")


def _write_new(path: str, text: str) -> None:
    try:
        file = open(path, "x", encoding="utf-8")  # noqa: SIM115
    except FileExistsError:
        raise _exists(path) from None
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
        [("The built-in rules mask .env, private keys and the like as well.", "")],
    ]
    if left_out := list(dict.fromkeys(each["pattern"] for each in report["left_out"])):
        more = " and more (see --json)" if len(left_out) > _LEFT_OUT_SHOWN else ""
        listed = ", ".join(left_out[:_LEFT_OUT_SHOWN]) + more
        lines += [
            [],
            [
                (
                    f"Left out (clutter, needed by the build, or nothing private here): {listed}",
                    "dim",
                )
            ],
        ]
    if report["trusted"]:
        lines += heading("It applies from now on. After you edit it, run `policyfs trust`.")
    else:
        lines += heading("Look the file over. It applies only when given with -c:")
    show([*lines, *([(f"  {command}", "cyan")] for command in report["next"])])
