"""The scratch folder of one suite, and the programs that are started and timed in it."""

import contextlib
import os
import select
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple, TypeVar

from policyfs.bench.results import BenchError
from policyfs.bench.settings import Settings

POLICYFS = (sys.executable, "-P", "-m", "policyfs")
TIMEOUT = 600
_AGE_SECONDS = 3
_BLOCK_BYTES, _COPIES = 1 << 20, 3
Word = str | Path
Process = subprocess.Popen[bytes]
T = TypeVar("T")


class Timed(NamedTuple):
    ms: float
    output: str


class Lab:
    def __init__(
        self, settings: Settings, scratch: Path, show: Callable[[str, float], None]
    ) -> None:
        self.settings = settings
        self.scratch = scratch
        self.notes: list[str] = []
        self._show = show
        self._fraction_done = 0.0
        self._environment = {
            **{k: v for k, v in os.environ.items() if not k.startswith(("GIT_", "MAKE"))},
            "GIT_CONFIG_GLOBAL": os.devnull,
            "GIT_CONFIG_NOSYSTEM": "1",
            "LC_ALL": "C.UTF-8",
            "XDG_STATE_HOME": str(scratch / "state"),  # the audit log
            "XDG_DATA_HOME": str(scratch / "data"),
        }

    def show(self, activity: str) -> None:
        self._show(activity, self._fraction_done)

    @contextlib.contextmanager
    def step(self, activity: str) -> Iterator[None]:
        """Shows the activity, and names it in a failure."""
        self.show(activity)
        try:
            yield
        except (BenchError, OSError) as error:
            raise BenchError(f"{activity}: {error}") from None

    def rounds(self, contenders: Sequence[T]) -> Iterator[list[T]]:
        """The order for each run. They take turns to go first."""
        for run in range(self.settings.runs):
            self._fraction_done = run / self.settings.runs
            first = run % len(contenders)
            yield [*contenders[first:], *contenders[:first]]

    def has(self, purpose: str, *programs: str) -> bool:
        """Notes what is left out for want of a program."""
        missing = [program for program in programs if not shutil.which(program)]
        if missing:
            self.notes.append(f"left out {purpose}: {missing[0]} is not installed")
        return not missing

    @contextlib.contextmanager
    def start(self, *command: Word, **options: Any) -> Iterator[Process]:
        """In a session of its own, so that Ctrl-C reaches only us and we end things in order."""
        options = {"stdin": subprocess.DEVNULL, "cwd": self.scratch, **options}
        options["env"] = self._environment | options.get("env", {})
        process = subprocess.Popen(command, start_new_session=True, **options)
        try:
            yield process
        finally:
            for ending in (signal.SIGTERM, signal.SIGKILL):
                if process.poll() is None:
                    os.killpg(process.pid, ending)
                    has_ended(process, within=10)
            for pipe in filter(None, (process.stdin, process.stdout)):
                with contextlib.suppress(BrokenPipeError):
                    pipe.close()

    def run(self, *command: Word, cwd: Path | None = None) -> Timed:
        """The output goes to memory, so that no reader competes with the program for a core."""
        with memory_file() as output, memory_file() as errors:
            started = time.perf_counter()
            with self.start(*command, cwd=cwd or self.scratch, stdout=output, stderr=errors) as job:
                ended = has_ended(job, within=TIMEOUT)
                ms = ms_since(started)
            if job.returncode != 0:
                fault = f"exited with {job.returncode}" if ended else f"took over {TIMEOUT} s"
                words = shlex.join(map(str, command))
                raise BenchError(f"`{words}` {fault}: {last_words(errors) or last_words(output)}")
            return Timed(ms, _text(output))

    def flush(self) -> None:
        """So that one contender's dirty pages are not written out in another's time."""
        self.run("sync", "--file-system", self.scratch)

    def warm(self, files: Iterable[Path]) -> None:
        """Caches the real files, and uses as much free memory as copies of them will take.

        A virtual machine's host takes idle memory away, and whoever touches it next pays for that.
        """
        block, size = bytearray(_BLOCK_BYTES), 0
        for path in files:
            with path.open("rb", buffering=0) as file:
                while count := file.readinto(block):
                    size += count
        with tempfile.TemporaryFile(dir=self.scratch, buffering=0) as filler:
            for _ in range(_COPIES * size // _BLOCK_BYTES):
                filler.write(block)

    def let_files_age(self) -> None:
        """Git and caches distrust a file that has only just changed; real trees are older."""
        self.show("letting the new files settle")
        ready = time.monotonic() + _AGE_SECONDS
        self.flush()
        time.sleep(max(0, ready - time.monotonic()))


def ms_since(started: float) -> float:
    return (time.perf_counter() - started) * 1000


def has_ended(process: Process, within: float) -> bool:
    """`Popen.wait` with a timeout sleeps between polls, which would blur short times."""
    if process.returncode is None:
        with open(os.pidfd_open(process.pid), "rb", buffering=0) as ending:
            select.select([ending], [], [], within)
    return process.poll() is not None


def memory_file() -> IO[bytes]:
    return open(os.memfd_create("output"), "rb", buffering=0)


def last_words(file: IO[bytes]) -> str:
    return " ".join(_text(file).split())[-300:]


def _text(file: IO[bytes]) -> str:
    return os.fsdecode(os.pread(file.fileno(), os.fstat(file.fileno()).st_size, 0))


@contextlib.contextmanager
def open_lab(settings: Settings, show: Callable[[str, float], None]) -> Iterator[Lab]:
    scratch = Path(tempfile.mkdtemp(prefix="policyfs-bench-", dir=settings.folder)).resolve()
    try:
        yield Lab(settings, scratch, show)
    finally:
        # In a session of its own, so that Ctrl-C cannot stop it half-way.
        removal = ["rm", "-rf", "--one-file-system", str(scratch)]
        subprocess.run(removal, start_new_session=True, check=False)
