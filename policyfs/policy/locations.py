"""Where policyfs keeps things. All of it is hidden from every mount."""

import os

AUDIT_LOGS_KEPT = 3  # rotated logs, beside the current one


def _base(variable: str, default: str) -> str:
    value = os.environ.get(variable, "")
    return value if os.path.isabs(value) else os.path.expanduser(default)


def state_folder() -> str:
    return os.path.join(_base("XDG_STATE_HOME", "~/.local/state"), "policyfs")


def homes_folder() -> str:
    """The private homes of `policyfs run`."""
    return os.path.join(state_folder(), "homes")


def home_trash() -> str:
    return os.path.join(_base("XDG_DATA_HOME", "~/.local/share"), "Trash")


def private_mounts_folder() -> str:
    """The same for all of a user's processes, whatever their environment, so each can hide it."""
    return f"/tmp/policyfs-{os.geteuid()}"


def audit_logs(chosen: str | None) -> list[str]:
    """The current audit log, then the rotated ones from newest to oldest."""
    current = os.path.realpath(chosen or os.path.join(state_folder(), "audit.jsonl"))
    return [current, *(f"{current}.{age}" for age in range(1, AUDIT_LOGS_KEPT + 1))]
