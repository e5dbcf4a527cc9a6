"""One `policyfs run`, from mounting to the command's exit status."""

import contextlib
import os
import resource
import signal
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from policyfs.client import Launch, PrivateMount
from policyfs.linux.paths import inside
from policyfs.sandbox import environment


class Request(NamedTuple):
    command: Sequence[str]
    options: Mapping[str, Any]  # for the daemon
    read: Sequence[str]
    write: Sequence[str]
    network: bool


class Outcome(NamedTuple):
    status: int  # the command's exit code, or minus the signal that it died of
    interrupted: bool  # by a Ctrl-C that only the sandbox's terminal saw
    notices: list[str]
    report: Mapping[str, Any]  # the daemon's last words


def run(request: Request, tell: Callable[[str], None]) -> Outcome:
    """`tell` gets what the owner should know before the command starts."""
    _fill_closed_streams()
    roots = request.options["roots"] or ["/"]
    variables = environment.for_command()
    environment.distrust([*map(os.path.realpath, (*roots, *request.write))])
    launch = Launch(request.options, "run")

    # All of this, imports included, overlaps the daemon's start.
    from policyfs.sandbox.bubblewrap import Bubblewrap
    from policyfs.sandbox.git_settings import home_files
    from policyfs.sandbox.layout import Layout
    from policyfs.sandbox.streams import Streams
    from policyfs.sandbox.supervisor import Supervisor

    try:
        streams = Streams()
        sandbox = Bubblewrap(request.network)
        layout = Layout(roots, request.read, request.write, variables)
        variables["PWD"] = folder = layout.working_folder()
        last_words = ["--chdir", folder]
        home = os.path.realpath(variables["HOME"])
        if layout.is_vacant(f"{home}/.gitconfig"):
            guarded = request.options["git"] != "visible"
            for name, content in home_files(folder, layout.writable, guarded).items():
                if layout.is_vacant(path := f"{home}/{name}"):
                    last_words += ["--perms", "0600", "--file", sandbox.data(content), path]
    except BaseException:
        launch.wait().close()  # a fault in the policy or the roots is the better message
        raise

    with launch.wait() as mount:
        arguments = [*layout.arguments(mount), *last_words]
        if code := _own_code_within_reach(request, mount):
            tell(f"warning: policyfs itself loads code from {code}, which the command can change")
        supervisor = Supervisor(sandbox.channel, streams, on_signal=mount.wake)
        sandbox.start(arguments, request.command, variables, streams)
        try:
            mount.detach()
            streams.handed_over()
            status = os.waitstatus_to_exitcode(supervisor.wait())
        finally:
            mount.wake()
            sandbox.stop()
            lost_output = streams.finish()
        daemon_died = mount.daemon.poll() is not None

    notices = [lost_output] if lost_output else []
    if daemon_died:
        notices.append(
            "the mount's daemon died while the command ran; the roots were closed from then on"
        )
    typed = bool(streams.terminal and streams.terminal.interrupt_was_typed())
    interrupted = typed and status == -signal.SIGINT
    return Outcome(status or int(bool(lost_output)), interrupted, notices, mount.end_report)


def end_like_the_command(outcome: Outcome) -> int:
    """Returns its exit code, or dies of the signal that it died of."""
    if outcome.status >= 0:
        return outcome.status
    number = -outcome.status
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(OSError):  # SIGKILL has no handler to reset
        signal.signal(number, signal.SIG_DFL)
    # A script around us stops at Ctrl-C only if it gets the signal too.
    os.kill(0 if outcome.interrupted else os.getpid(), number)
    return 128 + number


def _fill_closed_streams() -> None:
    """Otherwise the next descriptors that we open would be handed to the command."""
    while (fd := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(fd, True)
    os.close(fd)


def _own_code_within_reach(request: Request, mount: PrivateMount) -> str | None:
    package = os.path.dirname(os.path.dirname(__file__))
    written = [*map(os.path.realpath, request.write)]
    for path in map(os.path.realpath, [package, *sys.path]):
        if inside(path, written):
            return path
        if not request.options["readonly"] and (relative := mount.relative(path)):
            with contextlib.suppress(OSError):
                if mount.level(relative) == "normal":
                    return path
    return None
