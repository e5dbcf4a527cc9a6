import argparse
import json
import os
import shutil
from collections.abc import Callable, Collection

from policyfs.bench.settings import PEERS, SUITES, Settings
from policyfs.cli.terminal import tell

EXAMPLES = """\
  policyfs bench
  policyfs bench mount --workloads rg-first,git-status --peers bindfs --runs 9
  policyfs bench tools --workloads npm,git-add --peers disk,run --runs 1
  policyfs bench all --json > results.json

suites and their workloads:
""" + "\n".join(f"  {suite:8}{' '.join(names)}" for suite, names in SUITES.items())


def add_arguments(parser: argparse.ArgumentParser) -> None:
    usual = Settings()
    add = parser.add_argument
    add(
        "suites",
        nargs="*",
        type=_names([*SUITES, "all"]),
        metavar="SUITE",
        help=f"{', '.join(SUITES)} or all (default: {' '.join(usual.suites)})",
    )
    workloads = dict.fromkeys(name for names in SUITES.values() for name in names)
    add("--workloads", type=_names(workloads), default=(), metavar="A,B", help="only these")
    add(
        "--peers",
        type=_names([*PEERS, "none"]),
        default=usual.peers,
        metavar="A,B",
        help=f"{', '.join(PEERS)} or none (default: all that are installed)",
    )
    for name, meaning, least, most in (
        ("runs", "samples behind each median", 1, 1000),
        ("files", "size of the tree; the other inputs grow with it", 10, 1_000_000),
        ("megabytes", "size of the file that is read and written", 1, 65_536),
    ):
        add(
            f"--{name}",
            type=_number(least, most),
            default=getattr(usual, name),
            metavar="N",
            help=f"{meaning} (default: %(default)s)",
        )
    add("--million", action="store_true", help="scale: also walk 100 times --files")
    add(
        "--reference",
        type=_program,
        metavar="PROGRAM",
        help=f"mcp: the npm reference server (default: {usual.reference} on PATH)",
    )
    add("--folder", type=_folder, help="where to generate the trees (default: $TMPDIR or /tmp)")
    add(
        "--cache",
        metavar="FOLDER",
        help="tools: where to keep the packages (default: $XDG_CACHE_HOME/policyfs/bench)",
    )
    add("--json", action="store_true", help="print JSON, with every sample")


def _names(known: Collection[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        names = [name.strip().lower() for name in text.split(",")]
        for name in names:
            if name not in known:
                raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(known)}")
        return names

    return parse


def _number(least: int, most: int) -> Callable[[str], int]:
    def number(text: str) -> int:
        if not least <= int(text) <= most:
            raise argparse.ArgumentTypeError(f"must be from {least} to {most}")
        return int(text)

    return number


def _program(text: str) -> str:
    if not (found := shutil.which(text)):
        raise argparse.ArgumentTypeError(f"{text} is not a program")
    return os.path.abspath(found)


def _folder(text: str) -> str:
    if not os.path.isdir(text):
        raise argparse.ArgumentTypeError(f"{text} is not a folder")
    return text


def _settings(arguments: argparse.Namespace) -> Settings:
    given = {name: value for name in Settings._fields if (value := getattr(arguments, name))}
    if named := [name for names in arguments.suites for name in names]:
        given["suites"] = [suite for suite in SUITES if suite in named or "all" in named]
    elif arguments.workloads:
        homes = (next(s for s in SUITES if name in SUITES[s]) for name in arguments.workloads)
        given["suites"] = list(dict.fromkeys(homes))
    settings = Settings(**given)
    for name in settings.workloads:
        if not any(name in SUITES[suite] for suite in settings.suites):
            arguments.parser.error(f"{name} is not a workload of {' or '.join(settings.suites)}")
    return settings


def run(arguments: argparse.Namespace) -> int:
    from policyfs.bench.display import print_report, progress
    from policyfs.bench.results import BenchError
    from policyfs.bench.runner import run_suites

    settings = _settings(arguments)
    try:
        with progress() as show:
            report = run_suites(settings, show)
    except BenchError as error:
        tell(str(error))
        return 1
    if arguments.json:
        print(json.dumps(report, indent=2))
    else:
        print_report(report)
    return 0
