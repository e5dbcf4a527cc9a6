import argparse
import contextlib
import functools
import gc
import os
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

from policyfs.cli.policy_arguments import add_policy_arguments, policy_options
from policyfs.cli.terminal import tell
from policyfs.policy import locations
from policyfs.policy.options import Options

if TYPE_CHECKING:
    from policyfs.mcp.mounts import Mounts
    from policyfs.mcp.server import Transport

EXAMPLES = """\
  policyfs mcp ~/project
  policyfs mcp -c levels.json --readonly ~/app ~/lib
  policyfs mcp --mount /tmp/view
  policyfs mcp --rego tenants.rego --http 127.0.0.1:8765 /data/workspace"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("roots", nargs="*", metavar="ROOT", help="the folders to serve")
    add("--mount", metavar="MOUNTPOINT", help="serve an existing mount, with its roots and policy")
    add(
        "--roots-mode",
        choices=("replace", "union", "ignore"),
        default="replace",
        help="how the client's Roots combine with these (default: replace)",
    )
    add(
        "--http",
        type=_address,
        metavar="HOST:PORT",
        help="serve HTTP at /mcp instead of stdio; the token is $POLICYFS_TOKEN, or is printed",
    )
    add(
        "--allowed-host",
        action="append",
        default=[],
        metavar="NAME",
        help="another name or address by which HTTP clients reach this server",
    )
    add("--no-undo", action="store_true", help="keep no journal of the changes")
    add_policy_arguments(parser)


def _address(text: str) -> tuple[str, int]:
    parts = re.fullmatch(r"(\[.+\]|[\w.-]+):([0-9]{1,5})", text.strip(), re.ASCII)
    if not parts or int(parts[2]) > 0xFFFF:
        raise argparse.ArgumentTypeError("give HOST:PORT, such as 127.0.0.1:8765")
    return parts[1], int(parts[2])


def run(arguments: argparse.Namespace) -> int:
    from policyfs.client import MountError

    options = policy_options(arguments, arguments.roots)
    if arguments.mount is not None and (
        options != Options() or arguments.audit or arguments.no_undo
    ):
        arguments.parser.error("--mount takes no roots or policy options: the mount has its own")
    if arguments.allowed_host and not arguments.http:
        arguments.parser.error("--allowed-host needs --http")
    options = options._replace(undo=None if arguments.no_undo else ("policyfs", "mcp"))
    token = os.environ.pop("POLICYFS_TOKEN", "").strip()  # no child needs it
    try:
        mounts = _mounts(arguments, options)
    except MountError as error:
        tell(str(error))
        return 2

    from policyfs.mcp.drafts import Drafts
    from policyfs.mcp.server import serve
    from policyfs.mcp.stdio import serve_stdio

    with contextlib.closing(mounts):
        transport = _http(arguments, token) if arguments.http else serve_stdio
        drafts = Drafts(os.path.join(locations.state_folder(), "drafts"))
        serve(mounts, drafts, arguments.roots_mode, transport, tell)
    return 0


def _mounts(arguments: argparse.Namespace, options: Options) -> "Mounts":
    from policyfs.client import Launch, Mount

    _distrust(options.roots)
    launch = Launch(options._asdict(), "mcp") if arguments.mount is None else None
    # The SDK takes longer to import than the daemon to start. None of it ever becomes garbage.
    gc.disable()
    import policyfs.mcp.server  # noqa: F401
    from policyfs.mcp import limits
    from policyfs.mcp.mounts import GivenMount, PrivateMounts

    gc.freeze()
    gc.enable()
    if launch is None:
        given = Mount(arguments.mount)
        _distrust([given.mountpoint, *(root.path for root in given.roots)])
        return GivenMount(given)
    size = limits.HTTP_MOUNTS if arguments.http else limits.STDIO_MOUNTS
    can_widen = not arguments.http
    return PrivateMounts(options._asdict(), launch.wait(), size, can_widen, _distrust)


def _distrust(roots: Iterable[str]) -> None:
    """A client could leave an `rg` in a root's `.venv/bin`, and we would run it on the host."""
    from policyfs.sandbox.environment import distrust

    distrust({*map(os.path.realpath, roots)} - {"/"})  # the whole disk leaves no safer place


def _http(arguments: argparse.Namespace, token: str) -> "Transport":
    import secrets
    import socket

    from policyfs.mcp.http import serve_http

    host, port = arguments.http
    family = socket.AF_INET6 if host.startswith("[") else socket.AF_INET
    try:
        listener = socket.create_server((host.strip("[]"), port), family=family)
    except OSError as error:
        raise OSError(error.errno, error.strerror, f"--http {host}:{port}") from None
    # Accepted sockets inherit this. Without it, each answer waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    if not token:
        token = secrets.token_urlsafe(32)
        tell(f"bearer token: {token}")
    tell(f"listening at http://{host}:{listener.getsockname()[1]}/mcp")
    return functools.partial(
        serve_http, listener=listener, host=host, more_hosts=arguments.allowed_host, token=token
    )
