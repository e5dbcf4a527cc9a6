"""The `policyfs` command."""

import argparse
import gc
import importlib
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from policyfs import __version__
from policyfs.cli.terminal import tell
from policyfs.policy.levels import PolicyError

# Each is a module here with EXAMPLES, add_arguments(parser) and run(arguments) -> exit status.
COMMANDS = {
    "run": "run a command that sees the project only through the policy",
    "runs": "list this project's runs",
    "diff": "show what a run changed",
    "undo": "take back what a run changed",
    "review": "see and undo runs in a browser",
    "mount": "mirror folders at a mountpoint, under the policy",
    "unmount": "take a mount away",
    "status": "list the mounts and the private homes",
    "mcp": "serve folders to an MCP client, under the policy",
    "init": "write a policyfs.json for a project",
    "trust": "let a project's policyfs.json loosen the defaults",
    "check": "validate the policy and draw the tree as an agent will meet it",
    "explain": "say what may be done to one path, and why",
    "log": "show the audit log",
    "doctor": "check that this machine can run policyfs",
    "bench": "measure policyfs against its peers",
    "completion": "print a shell completion script",
}


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        tell(f"{message} (see `{self.prog} --help`)")
        sys.exit(2)


def build_parser(commands: Sequence[str] = tuple(COMMANDS)) -> Parser:
    """Only the given commands get their arguments, since that means importing them."""
    parser = Parser(
        prog="policyfs",
        description="Keeps parts of a folder out of any program's reach.",
        epilog="examples:\n  policyfs run -- bash\n  policyfs check .\n  policyfs COMMAND --help",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"policyfs {__version__}")
    subparsers = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        subparser = subparsers.add_parser(
            name,
            help=summary,
            description=f"{summary[0].upper()}{summary[1:]}.",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        if name in commands:
            module = importlib.import_module(f"policyfs.cli.{name}")
            subparser.epilog = f"examples:\n{module.EXAMPLES}"
            subparser.set_defaults(run=module.run, parser=subparser)
            module.add_arguments(subparser)
    return parser


def _run(words: list[str]) -> int:
    if words[:1] == ["private-mount"]:
        from policyfs.cli import private_mount

        private_mount.serve(words[1])
        return 0
    if words[:1] == ["--bench"]:
        words[0] = "bench"
    program: list[str] = []
    if words[:1] == ["run"] and "--" in words:
        words, program = words[: words.index("--")], words[words.index("--") + 1 :]
    chosen = build_parser(words[:1]).parse_known_args(words)[0]
    if words[0] != chosen.command:
        build_parser(()).error("options come after the command")
    # Options may stand between a command's positional arguments.
    arguments = chosen.parser.parse_intermixed_args(words[1:])
    arguments.program = program
    status: int = arguments.run(arguments)
    return status


def main() -> NoReturn:
    if sys.getfilesystemencoding() != "utf-8":
        # Rules are Unicode, and must mean the same names whatever the locale.
        os.execv(sys.executable, [sys.executable, "-P", "-Xutf8", "-m", "policyfs", *sys.argv[1:]])
    # Imports and node tables make many objects that last. Searching them for cycles is wasted.
    gc.set_threshold(100_000, 20, 100)
    try:
        status = _run(sys.argv[1:])
        sys.stdout.flush()
    except PolicyError as error:
        tell(str(error))
        status = 2
    except BrokenPipeError:
        status = 141
    except OSError as error:
        if error.filename:
            tell(f"{error.filename}: {error.strerror}")
        elif isinstance(error, FileNotFoundError) and not os.stat(".").st_nlink:
            tell("the working folder has been deleted")
        else:
            tell(str(error))
        status = 1
    except KeyboardInterrupt:
        status = 130
    sys.stderr.flush()
    os._exit(status)  # freeing a large node table object by object would only delay the exit
