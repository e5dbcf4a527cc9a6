import argparse
import os
import sys
from collections.abc import Callable

from policyfs.cli.policy_arguments import add_policy_arguments, policy_options
from policyfs.cli.terminal import tell

EXAMPLES = """\
  policyfs review
  policyfs review -c levels.json ~/project
  policyfs review --no-browser --port 8123"""

_HAS_BROWSER = ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("root", nargs="?", default=".", metavar="ROOT", help="the project (default: this folder)")
    add("--port", type=_port, default=0, metavar="N", help="on 127.0.0.1 (default: any free one)")
    add("--no-browser", action="store_true", help="only print the link")
    add_policy_arguments(parser)


def _port(text: str) -> int:
    if not (text.isdecimal() and int(text) <= 0xFFFF):
        raise argparse.ArgumentTypeError(f"{text!r} is not a port")
    return int(text)


def run(arguments: argparse.Namespace) -> int:
    import socket
    import threading
    import webbrowser

    from policyfs.journal.runs import of_project
    from policyfs.policy.policy import Policy
    from policyfs.review.access import Access
    from policyfs.review.project import Project
    from policyfs.review.server import Server
    from policyfs.sandbox.environment import distrust

    options = policy_options(arguments, [arguments.root])
    options = options._replace(symlinks="as_written", git=options.git or "safe")  # as for `run`
    roots = Policy(options).roots.paths  # a fault in the policy belongs here, not on the page
    # An agent could have left an xdg-open or a git in the project's part of PATH.
    distrust({*roots, *(root for each in of_project(roots[0]) for root in each.roots)} - {"/"})
    try:
        listener = socket.create_server(("127.0.0.1", arguments.port))
    except OSError as error:
        raise OSError(
            error.errno, os.strerror(error.errno or 0), f"--port {arguments.port}"
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    access = Access(listener.getsockname()[1])
    server = Server(Project(options), access)
    print(link := access.new_link(), flush=True)
    if not arguments.no_browser and any(map(os.environ.get, _HAS_BROWSER)):
        threading.Thread(target=webbrowser.open, args=[link], daemon=True).start()
    if sys.stdin and sys.stdin.isatty():
        tell("the link works once; press Enter for another, and Ctrl-C to stop")
        threading.Thread(target=_print_links, args=[access.new_link], daemon=True).start()
    server.serve(listener)


def _print_links(new_link: Callable[[], str]) -> None:
    import contextlib
    import signal

    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTTIN])  # or a background job would stop
    with contextlib.suppress(OSError):
        while os.read(0, 4096):
            print(new_link(), flush=True)
