"""Counts requests by opcode for the benchmark, which reads the counters from a shared file."""

import mmap
import os
from collections.abc import Callable

from policyfs.fs.kernel.protocol import IN_HEADER

VARIABLE = "POLICYFS_REQUEST_COUNTS"  # names a file of `FILE_BYTES` zeros
_OPCODES = 64
FILE_BYTES = 8 * _OPCODES


def counted_if_asked(serve: Callable[[memoryview], None]) -> Callable[[memoryview], None]:
    if not (path := os.environ.get(VARIABLE)):
        return serve
    with open(path, "r+b") as file:
        counts = memoryview(mmap.mmap(file.fileno(), FILE_BYTES)).cast("Q")
    read_header = IN_HEADER.unpack_from

    def count_and_serve(message: memoryview) -> None:
        counts[read_header(message)[0] % _OPCODES] += 1
        serve(message)

    return count_and_serve
