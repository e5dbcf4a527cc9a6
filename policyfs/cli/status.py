import argparse
import json
from typing import Any

from policyfs.cli.terminal import printable
from policyfs.client import Mount, MountError
from policyfs.fs import mounts

EXAMPLES = """\
  policyfs status
  policyfs status --json"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(arguments: argparse.Namespace) -> int:
    found = [_describe(entry.mountpoint) for entry in mounts.list_mounts()]
    if arguments.json:
        print(json.dumps(found, indent=2))
        return 0
    for each in found:
        if each["state"] == "live":
            mode = "read-only, " if each["readonly"] else ""
            details = f"{', '.join(each['roots'])}  ({mode}pid {each['pid']})"
        else:
            details = _ADVICE[each["state"]]
        print(printable(f"{each['mountpoint']}  {details}"))
    if not found:
        print("Nothing is mounted.")
    return 0


_ADVICE = {"dead": "(its daemon has died: mount it again or unmount it)", "closed": "(not yours)"}


def _describe(mountpoint: str) -> dict[str, Any]:
    try:
        with Mount(mountpoint) as mount:
            live = {"state": "live", **mount.info, "roots": [root.path for root in mount.roots]}
    except MountError:
        live = {"state": "dead" if mounts.is_dead(mountpoint) else "closed"}
    return {"mountpoint": mountpoint, **live}
