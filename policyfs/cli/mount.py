import argparse

from policyfs.cli.policy_arguments import add_policy_arguments, policy_options
from policyfs.cli.terminal import tell

EXAMPLES = """\
  policyfs mount ~/project /tmp/view
  policyfs mount -c levels.json --rego team.rego ~/app ~/lib /tmp/view"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [OPTIONS] ROOT... MOUNTPOINT"
    add = parser.add_argument
    add(
        "paths",
        nargs="+",
        metavar="ROOT... MOUNTPOINT",
        help="the folders, then where to show them",
    )
    add(
        "-f",
        "--foreground",
        action="store_true",
        help="serve until unmounted, instead of returning",
    )
    add("--outside-symlinks", action="store_true", help="let links lead out of the roots")
    add("--allow-other", action="store_true", help="let other users in, as file modes permit")
    add("--undo", action="store_true", help="keep a journal, for `policyfs diff` and `undo`")
    add_policy_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    from policyfs.fs.public import mount

    *roots, mountpoint = arguments.paths
    options = policy_options(arguments, roots)._replace(
        symlinks="outside" if arguments.outside_symlinks else "inside",
        allow_other=arguments.allow_other,
        undo=("policyfs", "mount", mountpoint) if arguments.undo else None,
    )
    mount(options, mountpoint, arguments.foreground, tell)
    return 0
