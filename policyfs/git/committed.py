"""Whether a file holds what git has committed at its path."""

import hashlib
import os

from policyfs.git.process import _find_git
from policyfs.policy.policy import Policy
from policyfs.policy.waiting import wait_for


def is_committed(policy: Policy, path: str, content: bytes) -> bool:
    folder, name = os.path.split(path)

    def blob_id() -> str:
        import subprocess

        try:
            command = [_find_git(policy), "rev-parse", "-q", "--verify", f"HEAD:./{name}"]
            # No protocol: a partial clone's settings could name a program to fetch with.
            environment = {"GIT_CONFIG_NOSYSTEM": "1", "GIT_ALLOW_PROTOCOL": ""}
            return subprocess.check_output(
                command,
                cwd=folder,
                env=environment,
                text=True,
                timeout=30,
                stderr=subprocess.DEVNULL,
            ).strip()
        except Exception:
            return ""

    blob = b"blob %d\0%b" % (len(content), content)
    ids = (hashlib.sha1(blob).hexdigest(), hashlib.sha256(blob).hexdigest())
    return wait_for(("committed", path), blob_id) in ids
