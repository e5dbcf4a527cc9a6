import argparse
import contextlib
import os

from policyfs.cli.terminal import tell
from policyfs.linux import mounts
from policyfs.policy.levels import PolicyError

EXAMPLES = """\
  policyfs unmount /tmp/view
  policyfs unmount --lazy /tmp/view"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("mountpoint", metavar="MOUNTPOINT")
    parser.add_argument(
        "--lazy", action="store_true", help="detach it now; programs inside go on until they leave"
    )


def run(arguments: argparse.Namespace) -> int:
    mountpoint = mounts.locate(arguments.mountpoint)
    if mounts.find_mount(mountpoint) is None:
        raise PolicyError(f"{mountpoint} is not a policyfs mountpoint")
    try:
        lazy = arguments.lazy or mounts.is_dead(mountpoint)
        if not lazy:
            with contextlib.suppress(OSError):  # the daemon's own calls must not keep it busy
                os.getxattr(mountpoint, "system.policyfs.rest")
        mounts.unmount(mountpoint, lazy)
    except OSError as error:
        advice = "; close what uses it, or add --lazy" if "busy" in str(error) else ""
        tell(f"cannot unmount {mountpoint}: {error}{advice}")
        return 1
    return 0
