import argparse
import contextlib
import os
import sys
from collections.abc import Iterator, Sequence

from policyfs.cli import private_mount, run_network
from policyfs.cli.policy_arguments import add_policy_arguments, policy_options
from policyfs.cli.project import run_settings
from policyfs.cli.run_credentials import Credentials
from policyfs.cli.terminal import tell
from policyfs.client import MountError
from policyfs.linux.paths import inside
from policyfs.policy.levels import PolicyError
from policyfs.policy.locations import homes_folder
from policyfs.policy.options import Options
from policyfs.sandbox import NetworkError, SandboxError, SetupError, session

EXAMPLES = """\
  policyfs run -- claude
  policyfs run --no-network -c levels.json ~/app ~/lib -- make test
  policyfs run --env GH_TOKEN -- gh pr list"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [OPTIONS] [ROOT...] -- COMMAND [ARGUMENT...]"
    add = parser.add_argument
    add("roots", nargs="*", metavar="ROOT", help="a folder to filter (default: the current one)")
    for option, use in (("--read", "read"), ("--write", "change")):
        add(
            option,
            action="append",
            default=[],
            metavar="PATH",
            help=f"another folder or file that the command may {use}, unfiltered",
        )
    add(
        "--env",
        action="append",
        default=[],
        type=_variable_name,
        metavar="NAME",
        help="pass a variable although it holds a credential; * matches any text",
    )
    add("--fresh-home", action="store_true", help="start with an empty home, and do not keep it")
    run_network.add_arguments(parser)
    add("--no-undo", action="store_true", help="keep no journal of the changes")
    add_policy_arguments(parser)


def _variable_name(text: str) -> str:
    name, equals, _ = text.partition("=")
    if equals or not name.strip():
        raise argparse.ArgumentTypeError("give only a name, and export its value")
    return name.strip()


def run(arguments: argparse.Namespace) -> int:
    if not arguments.program:
        arguments.parser.error("put the command after --, as in `policyfs run -- bash`")
    options = _daemon_options(arguments)
    if options.git != "hidden" and (top := _repository_above(options.roots)):
        tell(f"git will not work here: the repository starts at {top}; run policyfs there")
    try:
        outcome = session.run(_request(arguments, options), tell)
    except SetupError as error:
        from policyfs.owner.fixes import sandbox_advice

        raise PolicyError(f"{error}; {sandbox_advice()}") from None
    except NetworkError as error:
        raise PolicyError(f"{error}; {run_network.ADVICE}") from None
    except (MountError, SandboxError) as error:
        raise PolicyError(str(error)) from None
    with contextlib.suppress(OSError):  # the terminal may have hung up
        for line in _closing_lines(outcome, options):
            tell(line)
    return session.end_like_the_command(outcome)


def _daemon_options(arguments: argparse.Namespace) -> Options:
    options = policy_options(arguments, arguments.roots, or_here=True)._replace(
        symlinks="as_written", set_id=False
    )
    options = options._replace(git=options.git or "safe")
    return options._replace(undo=None if arguments.no_undo else arguments.program)


def _repository_above(roots: Sequence[str]) -> str | None:
    """The work tree of which the working folder's root is only a part."""
    real = sorted(map(os.path.realpath, roots))
    if not real or not (root := inside(folder := os.getcwd(), real)):
        return None
    while folder != "/":
        if os.path.isfile(f"{folder}/.git") or os.path.exists(f"{folder}/.git/HEAD"):
            return None if inside(folder, [root]) else folder
        folder = os.path.dirname(folder)
    return None


def _request(arguments: argparse.Namespace, options: Options) -> session.Request:
    project = run_settings(options)
    return session.Request(
        command=arguments.program,
        options=options._asdict(),
        serve=private_mount.serve,
        read=[*arguments.read, *project.read],
        write=[*arguments.write, *project.write],
        network=run_network.plan(arguments, options, project.ports, project.allow_hosts),
        env=[*arguments.env, *project.env],
        credentials=Credentials(options.roots),
        homes=homes_folder(),
        fresh_home=arguments.fresh_home,
    )


def _closing_lines(outcome: session.Outcome, options: Options) -> Iterator[str]:
    yield from outcome.notices
    yield from outcome.report.get("left_behind", ())
    yield from run_network.closing_lines(outcome.network_report)
    if (run_id := outcome.report.get("run")) and sys.stderr.isatty():
        from policyfs.cli.run_summary import summary_lines

        yield from summary_lines(run_id)
    if refused := outcome.report.get("refused"):
        from policyfs.cli.run_refusals import refusal_line

        yield from filter(None, [refusal_line(refused, options)])
