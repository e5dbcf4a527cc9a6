import argparse
import json
import time

from policyfs.cli.terminal import tell

EXAMPLES = """\
  policyfs runs
  policyfs runs --json"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print a JSON array")


def run(arguments: argparse.Namespace) -> int:
    from rich.filesize import decimal

    from policyfs.cli.diff_report import command_of
    from policyfs.cli.screen import columns, show
    from policyfs.journal import retention, runs
    from policyfs.owner.changes import counts_of

    retention.prune()
    faults: list[str] = []
    found = [(each, counts_of(each)) for each in runs.of_project(".", faults)]
    found = [(each, counts) for each, counts in found if any(counts)]
    if arguments.json:
        print(json.dumps([each.facts() | {"counts": counts._asdict()} for each, counts in found]))
    elif found:
        rows = [[(title, "bold") for title in ("ID", "STARTED", "COMMAND", "CHANGES", "SIZE")]]
        rows += [
            [
                (each.id, "yellow"),
                (time.strftime("%Y-%m-%d %H:%M", time.localtime(each.started)), ""),
                (command_of(each), ""),
                (str(counts), ""),
                (decimal(each.size), ""),
                ("still going" * each.going, "green"),
            ]
            for each, counts in found
        ]
        show(columns(rows, indent=""))
    else:
        tell("no run has changed anything in this project")
    for fault in faults:
        tell(fault)
    return 0
