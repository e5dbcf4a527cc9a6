"""Process 1 of the sandbox. It runs as a script there, so it imports nothing of policyfs.

It does for the command what a shell does for a job, on behalf of the supervisor outside: without
it the command could not be suspended, and death by a signal would look like an exit code.
Messages in both directions are a letter and a number.
"""

import ctypes
import fcntl
import marshal
import os
import select
import signal
import sys
import termios

MESSAGE_BYTES = 3
READY, CHANGED = b"r", b"w"  # to the supervisor; CHANGED carries a wait status
SIGNAL, SIGNAL_JOB, RESUME = b"k", b"j", b"c"  # from it; RESUME says whether in the foreground

_PR_SET_DUMPABLE, _PR_CAPBSET_DROP = 4, 24
_CAPABILITY_VERSION_3, _MOST_CAPABILITIES = 0x20080522, 64
_LANDLOCK_CREATE_RULESET, _LANDLOCK_RESTRICT_SELF = 444, 446
_LANDLOCK_VERSION_WITH_SCOPES, _SCOPE_ABSTRACT_SOCKETS = 6, 1


def send(channel: int, letter: bytes, number: int = 0) -> None:
    os.write(channel, letter + number.to_bytes(MESSAGE_BYTES - 1))


def receive(channel: int) -> tuple[bytes, int]:
    """The letter is empty once the other side has gone."""
    try:
        message = os.read(channel, MESSAGE_BYTES)
    except ConnectionResetError:
        message = b""
    return message[:1], int.from_bytes(message[1:])


def _drop_capabilities() -> None:
    """bubblewrap empties the bounding set only in a user namespace, and root gets none."""
    libc = ctypes.CDLL(None, use_errno=True)
    for capability in range(_MOST_CAPABILITIES):
        libc.prctl(_PR_CAPBSET_DROP, ctypes.c_long(capability))
    if libc.capset((ctypes.c_uint32 * 2)(_CAPABILITY_VERSION_3, 0), (ctypes.c_uint32 * 6)()):
        sys.exit(f"capset: {os.strerror(ctypes.get_errno())}")


def _confine() -> None:
    """Abstract sockets come with the host's network. Linux 6.12 can fence them off."""
    libc, long = ctypes.CDLL(None, use_errno=True), ctypes.c_long
    libc.prctl(_PR_SET_DUMPABLE, long(0))  # keeps the command out of this process
    if libc.syscall(_LANDLOCK_CREATE_RULESET, None, long(0), 1) >= _LANDLOCK_VERSION_WITH_SCOPES:
        rules = (ctypes.c_uint64 * 3)(0, 0, _SCOPE_ABSTRACT_SOCKETS)
        ruleset = libc.syscall(_LANDLOCK_CREATE_RULESET, rules, long(ctypes.sizeof(rules)), 0)
        if ruleset < 0 or libc.syscall(_LANDLOCK_RESTRICT_SELF, ruleset, 0) < 0:
            sys.exit(f"Landlock: {os.strerror(ctypes.get_errno())}")


class _Job:
    def __init__(self, terminal: int | None) -> None:
        self._terminal = terminal
        if terminal is not None:
            fcntl.ioctl(terminal, termios.TIOCSCTTY, 0)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTTOU])  # to hand the terminal around
        self.pid = 0

    def start(
        self, command: list[bytes], environment: dict[bytes, bytes], streams: list[int], front: bool
    ) -> None:
        self.pid = os.fork()
        try:  # noqa: SIM105 (contextlib is slow to import)
            os.setpgid(self.pid, self.pid)  # in both processes, since either may be first
        except PermissionError:
            pass
        if self.pid:
            return
        if front and self._terminal is not None:
            os.tcsetpgrp(self._terminal, os.getpid())
        for number, stream in enumerate(streams):
            os.dup2(stream, number)
        # Without close_range (Linux 5.9), Python tries each number in the range.
        os.closerange(3, max(map(int, os.listdir("/proc/self/fd"))) + 1)
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        _become(command, environment)

    def obey(self, letter: bytes, number: int) -> None:
        if letter == SIGNAL:
            os.kill(self.pid, number)
            return
        group = os.getpgid(self.pid)
        if letter == RESUME and self._terminal is not None:
            holder = os.tcgetpgrp(self._terminal)
            if not number or holder == os.getpid():
                os.tcsetpgrp(self._terminal, group if number else os.getpid())
        os.killpg(group, signal.SIGCONT if letter == RESUME else number)


def _become(command: list[bytes], environment: dict[bytes, bytes]) -> None:
    if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    os.environb.clear()
    os.environb.update(environment)
    # libc's execvp, unlike Python's, gives a script without #! to the shell.
    words = (ctypes.c_char_p * (len(command) + 1))(*command, None)
    ctypes.CDLL(None, use_errno=True).execvp(command[0], words)
    error = OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    missing = isinstance(error, FileNotFoundError)
    cause = "not found in the sandbox (--read adds a folder)" if missing else error.strerror
    os.write(2, f"policyfs: {os.fsdecode(command[0])!r}: {cause}\n".encode())
    os._exit(127 if missing else 126)


def _main(channel: int, orders_fd: int) -> None:
    with open(orders_fd, "rb") as orders:
        command, environment, streams, terminal, front = marshal.load(orders)
    _drop_capabilities()
    _confine()
    job = _Job(terminal)
    woken, waker = os.pipe2(os.O_NONBLOCK)
    signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    send(channel, READY)
    job.start(command, environment, streams, front)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # which process 1 never receives
    for stream in {*streams} - {terminal}:
        os.close(stream)
    while True:
        if channel in select.select([channel, woken], [], [])[0]:
            letter, number = receive(channel)
            if not letter:
                return
            try:  # noqa: SIM105
                job.obey(letter, number)
            except OSError:
                pass  # the job or its terminal has just gone
            continue
        os.read(woken, 4096)
        while (changed := os.waitpid(-1, os.WNOHANG | os.WUNTRACED))[0]:
            if changed[0] == job.pid:
                send(channel, CHANGED, changed[1])
                if not os.WIFSTOPPED(changed[1]):
                    return


if __name__ == "__main__":
    _main(*map(int, sys.argv[1:]))
    os._exit(0)  # and the kernel ends all that is left in the sandbox
