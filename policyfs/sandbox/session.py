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
from policyfs.sandbox.agents import agent_of
from policyfs.sandbox.network import Plan


class Request(NamedTuple):
    command: Sequence[str]
    options: Mapping[str, Any]  # for the daemon
    serve: Callable[[str], None]  # the daemon's main function
    read: Sequence[str]
    write: Sequence[str]
    network: Plan
    env: Sequence[str]  # variables to pass although they hold credentials
    credentials: environment.Credentials
    homes: str  # the folder of all private homes
    fresh_home: bool


class Outcome(NamedTuple):
    status: int  # the command's exit code, or minus the signal that it died of
    interrupted: bool  # by a Ctrl-C that only the sandbox's terminal saw
    notices: list[str]
    report: Mapping[str, Any]  # the daemon's last words
    network_report: Mapping[str, Any]


def run(request: Request, tell: Callable[[str], None]) -> Outcome:
    """`tell` gets what the owner should know before the command starts."""
    _fill_closed_streams()
    roots = request.options["roots"] or ["/"]
    variables = environment.for_command()
    is_tainted = environment.distrust([*map(os.path.realpath, (*roots, *request.write))])
    launch = Launch(request.options, "run", None if is_tainted else request.serve)

    # All of this, imports included, overlaps the daemon's start.
    from policyfs.sandbox import git_settings
    from policyfs.sandbox.bubblewrap import Bubblewrap
    from policyfs.sandbox.home import Home
    from policyfs.sandbox.layout import Layout
    from policyfs.sandbox.network.control import Network
    from policyfs.sandbox.strays import Strays
    from policyfs.sandbox.streams import Streams
    from policyfs.sandbox.supervisor import Supervisor

    try:
        network = Network(request.network, variables)
        streams = Streams()
        sandbox = Bubblewrap(network)
        home = Home(request.homes, roots, request.fresh_home, tell)
        layout = Layout(roots, request.read, request.write, variables, home)
        dropped = _drop_credentials(request, variables)
        variables["PWD"] = folder = layout.working_folder()
        variables |= layout.scratch.moved_variables(variables)
        git = git_settings.carried(folder, roots, layout.writable, request.credentials.appear_in)
        variables |= git.variables(variables)
    except BaseException:
        launch.wait().close()  # a fault in the policy or the roots is the better message
        raise

    with network, launch.wait() as mount:
        for_network = network.wait(mount.mountpoint, dropped)
        dropped = [name for name in dropped if name not in for_network]
        variables |= for_network
        arguments = [*layout.arguments(mount, sandbox.data), "--chdir", folder]
        arguments += git.arguments(layout.scratch, variables, sandbox.data)
        strays = Strays(home, layout.scratch.open_above(roots), roots)
        if dropped:
            tell(f"kept from the command: {', '.join(dropped)} (--env NAME passes one)")
        if code := _own_code_within_reach(request, mount):
            tell(f"warning: policyfs itself loads code from {code}, which the command can change")
        supervisor = Supervisor(sandbox.channel, streams, on_signal=mount.wake)
        sandbox.start(arguments, request.command, variables, streams)
        try:
            mount.detach()
            streams.handed_over()
            status = os.waitstatus_to_exitcode(supervisor.wait())
        finally:
            network.stop()
            mount.wake()
            sandbox.stop()
            lost_output = streams.finish()
        daemon_died = mount.daemon.poll() is not None

    if not (notices := list(strays.notices())):
        home.discard_if_fresh()
    if lost_output:
        notices.append(lost_output)
    if daemon_died or mount.daemon.returncode:  # a killed one's threads take a while to end
        notices.append(
            "the mount's daemon died while the command ran; the roots were closed from then on"
        )
    typed = bool(streams.terminal and streams.terminal.interrupt_was_typed())
    interrupted = typed and status == -signal.SIGINT
    status = status or int(bool(lost_output))
    return Outcome(status, interrupted, notices, mount.end_report, network.report)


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


def _drop_credentials(request: Request, variables: dict[str, str]) -> list[str]:
    agent = agent_of(request.command)
    passed = [*request.env, *(agent.keys if agent else ())]
    return environment.drop_credentials(variables, request.credentials, passed)


def _fill_closed_streams() -> None:
    """Otherwise the next descriptors that we open would be handed to the command."""
    while (fd := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(fd, True)
    os.close(fd)
    for number, name in ((1, "stdout"), (2, "stderr")):
        if getattr(sys, name) is None:  # `print` would take the daemon's reports for its stderr
            setattr(sys, name, os.fdopen(number, "w", closefd=False))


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
