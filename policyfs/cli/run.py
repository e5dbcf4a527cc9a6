import argparse
import contextlib
from collections.abc import Iterator

from policyfs.cli.policy_arguments import add_policy_arguments, policy_options
from policyfs.cli.terminal import tell
from policyfs.client import MountError
from policyfs.policy.levels import PolicyError
from policyfs.policy.options import Options
from policyfs.sandbox import SandboxError, SetupError, session

EXAMPLES = """\
  policyfs run -- bash
  policyfs run --no-network -c levels.json ~/app ~/lib -- make test
  policyfs run --write ~/.cache/pip -- .venv/bin/pip install -e ."""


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
    add("--no-network", action="store_true", help="leave the command only a loopback of its own")
    add_policy_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    if not arguments.program:
        arguments.parser.error("put the command after --, as in `policyfs run -- bash`")
    options = _daemon_options(arguments)
    try:
        outcome = session.run(_request(arguments, options), tell)
    except SetupError as error:
        from policyfs.owner.fixes import sandbox_advice

        raise PolicyError(f"{error}; {sandbox_advice()}") from None
    except (MountError, SandboxError) as error:
        raise PolicyError(str(error)) from None
    with contextlib.suppress(OSError):  # the terminal may have hung up
        for line in _closing_lines(outcome, options):
            tell(line)
    return session.end_like_the_command(outcome)


def _daemon_options(arguments: argparse.Namespace) -> Options:
    options = policy_options(arguments, arguments.roots)._replace(symlinks="as_written")
    if not options.roots and not options.insecure_open:
        options = options._replace(roots=(".",))
    return options


def _request(arguments: argparse.Namespace, options: Options) -> session.Request:
    return session.Request(
        command=arguments.program,
        options=options._asdict(),
        read=arguments.read,
        write=arguments.write,
        network=not arguments.no_network,
    )


def _closing_lines(outcome: session.Outcome, options: Options) -> Iterator[str]:
    yield from outcome.notices
    if refused := outcome.report.get("refused"):
        from policyfs.cli.run_refusals import refusal_line

        yield from filter(None, [refusal_line(refused, options)])
