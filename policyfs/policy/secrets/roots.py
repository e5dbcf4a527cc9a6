"""The secret values at the top of the roots, which a shell often has in its environment too."""

import contextlib
import fnmatch
import os
from collections.abc import Iterable

from policyfs.policy.secrets.names import ENV_TEMPLATES, SECRET_NAMES

_SHORTEST_VALUE = 8  # a shorter one equals some other variable by chance


def masked_values(folders: Iterable[str]) -> set[str]:
    values: set[str] = set()
    for folder in folders:
        for path in _secret_files(folder):
            from policyfs.policy.secrets.content import MAX_BYTES, mask

            with contextlib.suppress(OSError), open(path, "rb") as file:
                masked = mask(path, file.read(MAX_BYTES + 1))
                values.update(masked.removed if masked else ())
    values |= {*map(os.path.expandvars, values)}  # as a shell has exported `${PASSWORD}@host`
    return {value for value in values if len(value) >= _SHORTEST_VALUE}


def _secret_files(folder: str) -> list[str]:
    try:
        names = os.listdir(folder)
    except OSError:
        return []
    secrets = [name for name in names if _matches(name, SECRET_NAMES)]
    paths = (f"{folder}/{name}" for name in secrets if not _matches(name, ENV_TEMPLATES))
    return list(filter(os.path.isfile, paths))


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatch.fnmatchcase(name.lower(), pattern) for pattern in patterns)
