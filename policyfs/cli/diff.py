import argparse

from policyfs.cli.run_choice import add_choice_arguments, chosen
from policyfs.cli.terminal import tell

EXAMPLES = """\
  policyfs diff --stat
  policyfs diff src/
  policyfs diff --run 3f9c > changes.patch"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_choice_arguments(parser)
    add = parser.add_mutually_exclusive_group().add_argument
    add("--stat", action="store_true", help="a summary, and one line for each path")
    add("--json", action="store_true", help="the run, its summary and every changed path")


def run(arguments: argparse.Namespace) -> int:
    from policyfs.cli import diff_report

    report, paths = chosen(arguments)
    if arguments.json:
        diff_report.show_json(report, paths)
    elif report and arguments.stat:
        diff_report.show_stat(report, paths)
    elif report:
        diff_report.show_patch(report, paths)
    for message in report.damage if report else ():
        tell(message)
    return int(bool(report and report.damage))
