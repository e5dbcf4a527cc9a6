import argparse
import json
import shlex
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

from rich.filesize import decimal

from policyfs.cli.terminal import printable
from policyfs.client import Mount, MountError
from policyfs.linux import mounts
from policyfs.policy.locations import homes_folder
from policyfs.sandbox.home import kept_homes, removal

EXAMPLES = """\
  policyfs status
  policyfs status --json"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the mounts as JSON")


def run(arguments: argparse.Namespace) -> int:
    mountpoints = [entry.mountpoint for entry in mounts.list_mounts()]
    pool = ThreadPoolExecutor(len(mountpoints) + 1)
    asked = {path: pool.submit(_describe, path) for path in mountpoints}
    wait(asked.values(), timeout=_PATIENCE_SECONDS)
    found = [
        {"mountpoint": path, **(answer.result() if answer.done() else {"state": "stuck"})}
        for path, answer in asked.items()
    ]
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
    _print_homes()
    return 0


def _print_homes() -> None:
    if not (homes := list(kept_homes(homes_folder()))):
        return
    print("\nPrivate homes of `policyfs run`:")
    for home in homes:
        size = decimal(home.bytes)
        print(printable(f"{size:>10}  {home.path}  for {', '.join(home.roots) or 'no project'}"))
    print(f"To clear one, and its logins: {' && '.join(map(shlex.join, removal('FOLDER')))}")


_ADVICE = {
    "dead": "(its daemon has died: mount it again or unmount it)",
    "closed": "(not yours)",
    "stuck": "(its daemon does not answer)",
}
_PATIENCE_SECONDS = 2


def _describe(mountpoint: str) -> dict[str, Any]:
    try:
        with Mount(mountpoint) as mount:
            return {"state": "live", **mount.info, "roots": [root.path for root in mount.roots]}
    except MountError:
        return {"state": "dead" if mounts.is_dead(mountpoint) else "closed"}
