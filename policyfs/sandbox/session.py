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


def run(request: Request, tell: Callable[[str], None]) -> int:
    """Returns the command's exit code, or dies of the signal that it died of."""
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
        supervisor = Supervisor(sandbox.channel, streams)
        sandbox.start(arguments, request.command, variables, streams)
        try:
            mount.detach()
            streams.handed_over()
            code_or_signal = os.waitstatus_to_exitcode(supervisor.wait())
        finally:
            sandbox.stop()
            lost_output = streams.finish()
        daemon_died = mount.daemon.poll() is not None

    with contextlib.suppress(OSError):  # the terminal may have hung up
        if lost_output:
            tell(lost_output)
        if daemon_died:
            tell(
                "the mount's daemon died while the command ran; the roots were closed from then on"
            )
        if mount.denied:
            tell(_denials(mount.denied, request.options))
    if code_or_signal < 0:
        typed = bool(streams.terminal and streams.terminal.interrupt_was_typed())
        _die_of(-code_or_signal, whole_job=typed and -code_or_signal == signal.SIGINT)
        return 128 - code_or_signal
    return code_or_signal or int(bool(lost_output))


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


def _denials(count: int, options: Mapping[str, Any]) -> str:
    counted = "1 operation was denied" if count == 1 else f"{count} operations were denied"
    if options["audit"] == "off":
        return counted
    chosen = f" --audit-log {options['audit_log']}" if options["audit_log"] else ""
    return f"{counted}; see `policyfs log{chosen}`"


def _die_of(number: int, whole_job: bool) -> None:
    """A script around us stops at Ctrl-C only if it gets the signal too."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(OSError):  # SIGKILL has no handler to reset
        signal.signal(number, signal.SIG_DFL)
    os.kill(0 if whole_job else os.getpid(), number)
