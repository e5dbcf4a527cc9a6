"""Records the commit and the date in an sdist or a wheel, since neither carries git's history."""

import json
import os
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

RECORD = "policyfs/build.json"


# The base's type parameters differ between hatchling's versions.
class RecordBuild(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        # An editable install follows its checkout, and an sdist brings its record along.
        if version == "editable" or Path(self.root, RECORD).exists():
            return
        built = time.gmtime(int(os.environ.get("SOURCE_DATE_EPOCH", time.time())))
        facts = {"commit": self._commit(), "build_date": time.strftime("%Y-%m-%d", built)}
        self._folder = tempfile.TemporaryDirectory()
        record = Path(self._folder.name, "build.json")
        record.write_text(json.dumps(facts))
        build_data["force_include"][str(record)] = RECORD

    def _commit(self) -> str:
        command = ["git", f"--git-dir={self.root}/.git", "rev-parse", "HEAD"]
        try:
            return subprocess.check_output(command, stderr=subprocess.DEVNULL, text=True).strip()
        except (OSError, subprocess.CalledProcessError):
            return "unknown"
