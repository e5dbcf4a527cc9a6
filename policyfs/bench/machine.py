"""What a reader needs to know about the machine to make sense of the figures."""

import os
import platform
import re
import shutil
from importlib.metadata import version
from pathlib import Path
from typing import Any

from policyfs import __version__
from policyfs.bench.lab import Lab


def describe_machine(lab: Lab) -> dict[str, Any]:
    model = re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    versions = {
        "policyfs": __version__,
        "Python": platform.python_version(),
        "pyfuse3": version("pyfuse3"),
    }
    for program in filter(shutil.which, ("bindfs", "fuse-overlayfs", "rg", "git")):
        output = lab.run(program, "--version").output
        if found := re.search(rf"(?:{program}|ripgrep)\D+(\d[\w.]*)", output):
            versions[program] = found[1]
    return {
        "processor": model[1] if model else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "memory_gb": round(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30),
        "kernel": platform.release(),
        "filesystem": lab.run("df", "--output=fstype", ".").output.split()[-1],
        "load_at_start": round(os.getloadavg()[0], 2),
        "versions": versions,
    }
