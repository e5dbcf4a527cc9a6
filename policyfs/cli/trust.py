import argparse
import json
import os

from policyfs.policy.levels import PolicyError

EXAMPLES = """\
  policyfs trust
  policyfs trust --revoke ~/app"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "path", nargs="?", default=".", metavar="PATH", help="a policyfs.json, or a folder under it"
    )
    add("--revoke", action="store_true", help="take the trust back")
    add("--json", action="store_true", help="print JSON")


def run(arguments: argparse.Namespace) -> int:
    from policyfs.cli.project import check_hosts
    from policyfs.cli.screen import columns, nearby, show
    from policyfs.policy import trust
    from policyfs.policy.project import read_project_file

    path, granted = _nearest_file(os.path.expanduser(arguments.path)), {}
    if arguments.revoke:
        trust.revoke(path)
    else:
        text, file = read_project_file(path)
        check_hosts(file)
        trust.trust(path, text)
        written = json.loads(text)
        granted = {key: written[key] for key in file.loosening.keys_in_use()}
    if arguments.json:
        print(json.dumps({"file": path, "trusted": not arguments.revoke, "grants": granted}))
    elif arguments.revoke:
        show([[(f"{nearby(path)} is not trusted. Only its restrictions count.", "")]])
    else:
        effect = "These keys now count:" if granted else "It loosens nothing."
        rows = [[(key, "yellow"), (json.dumps(value), "")] for key, value in granted.items()]
        show([[(f"Trusted {nearby(path)} until it changes. {effect}", "bold")], *columns(rows)])
    return 0


def _nearest_file(given: str) -> str:
    from policyfs.policy.project import project_files
    from policyfs.policy.rules.builtin import PROJECT_FILE

    folder, name = os.path.split(os.path.abspath(given))
    if name == PROJECT_FILE.text:
        return os.path.join(os.path.realpath(folder), name)
    if not os.path.isdir(given):
        raise PolicyError(f"{given} is no folder and no {PROJECT_FILE.text}; -c needs no trust")
    if not (found := project_files(os.path.realpath(given))):
        raise PolicyError(f"there is no {PROJECT_FILE.text} in {given} or above it")
    return found[0]
