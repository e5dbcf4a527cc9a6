"""Which project files the owner has agreed to: one record for each, with its content's hash."""

import contextlib
import hashlib
import json
import os

from policyfs.policy.locations import state_folder

VERSION = 1


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()


def _record(path: str, text: str) -> dict[str, object]:
    return {"version": VERSION, "path": path, "sha256": _digest(text)}


def _record_file(path: str) -> str:
    return os.path.join(state_folder(), "trust", f"{_digest(path)}.json")


def is_trusted(path: str, text: str) -> bool:
    try:
        with open(_record_file(path), "rb") as file:
            return bool(json.load(file) == _record(path, text))
    except (OSError, ValueError):
        return False


def trust(path: str, text: str) -> None:
    record = _record_file(path)
    os.makedirs(state_folder(), 0o700, exist_ok=True)
    os.makedirs(os.path.dirname(record), 0o700, exist_ok=True)
    with open(record, "w", encoding="ascii") as file:  # half a record trusts nothing
        file.write(json.dumps(_record(path, text)) + "\n")


def revoke(path: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(_record_file(path))
