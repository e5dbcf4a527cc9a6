"""A shell that stays on one target, as an agent's does, and times the commands that it is given."""

import contextlib
import os
import select
import shlex
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from policyfs.bench.lab import POLICYFS, TIMEOUT, Lab, Process, Timed, Word, ms_since
from policyfs.bench.results import BenchError
from policyfs.bench.targets import Target, mounted
from policyfs.fs.kernel import request_counts
from policyfs.fs.kernel.protocol import Opcode

RUN = "run"
_NAMES = {opcode.value: opcode.name.lower() for opcode in Opcode} | {39: "ioctl"}
_ENVIRONMENT = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPATH": "", "PYTEST_ADDOPTS": ""}


class Shell:
    def __init__(self, process: Process, counts: Path) -> None:
        self._process = process
        self._counts = counts
        self.requests = Counter[str]()  # that policyfs got during the last command

    def run(self, *command: Word, inside: str = ".") -> Timed:
        assert self._process.stdin and self._process.stdout
        words = shlex.join(map(str, command))
        line = f"(cd {shlex.quote(inside)} && exec {words}) </dev/null; printf '\\0%03d' $?\n"
        before, output, started = self._requests_so_far(), bytearray(), time.perf_counter()
        with contextlib.suppress(BrokenPipeError):  # the read below reports it
            self._process.stdin.write(os.fsencode(line))
            self._process.stdin.flush()
        while output[-4:-3] != b"\0":
            ready = select.select([self._process.stdout], [], [], TIMEOUT)[0]
            if not ready or not (more := os.read(self._process.stdout.fileno(), 1 << 16)):
                raise BenchError(f"`{words}` did not finish: {_end_of(output)}")
            output += more
        ms = ms_since(started)
        self.requests = self._requests_so_far() - before
        if status := int(output[-3:]):
            raise BenchError(f"`{words}` exited with {status}: {_end_of(output[:-4])}")
        return Timed(ms, os.fsdecode(bytes(output[:-4])))

    def _requests_so_far(self) -> Counter[str]:
        counts = memoryview(self._counts.read_bytes()).cast("Q")
        return Counter({_NAMES.get(code, f"opcode {code}"): n for code, n in enumerate(counts)})


def _end_of(output: bytearray) -> str:
    return " ".join(output.decode(errors="replace").split())[-300:]


@contextlib.contextmanager
def shell_on(lab: Lab, target: Target) -> Iterator[Shell]:
    """On a new mount, or in a new sandbox."""
    with contextlib.ExitStack() as stack:
        counts = stack.enter_context(tempfile.NamedTemporaryFile(dir=lab.scratch))
        counts.truncate(request_counts.FILE_BYTES)
        variables = {**_ENVIRONMENT, request_counts.VARIABLE: counts.name}
        view = stack.enter_context(mounted(lab, target, variables)).view
        command: tuple[Word, ...] = ("sh",)
        if target.name == RUN:
            os.makedirs(cache := os.path.realpath(lab.settings.cache), exist_ok=True)
            command = (*POLICYFS, "run", "--write", cache, "--", *command)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        process = stack.enter_context(lab.start(*command, cwd=view, env=variables, **pipes))
        shell = Shell(process, Path(counts.name))
        shell.run("true")  # takes what `run` says at its start
        yield shell
