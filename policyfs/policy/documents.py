"""Reads the owner's policy files, with errors that name the file and the cause."""

import io
import json
import re
from collections import Counter
from collections.abc import Collection
from typing import Any

from policyfs.policy.levels import PolicyError

MAX_FILE_BYTES = 1 << 20


def named(path: str) -> str:
    """An unset shell variable must not come to mean the working folder."""
    if not path:
        raise PolicyError("the path of a policy is empty")
    return path


def read_text(path: str) -> str:
    try:
        with open(named(path), "rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise PolicyError(f"{path}: is larger than 1 MiB")
        # Any line ending becomes LF: a Rego comment would run past a lone CR, over the next rule.
        text = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig").read()
    except OSError as error:
        raise PolicyError(f"{path}: {error.strerror}") from None
    except ValueError as error:
        raise PolicyError(f"{path}: is not UTF-8 text; save it as UTF-8 ({error})") from None
    if "\0" in text:
        raise PolicyError(f"{path}: is not UTF-8 text; save it as UTF-8 (it has NUL bytes)")
    return text


def parse_json(text: str) -> Any:
    try:
        return json.loads(text, object_pairs_hook=_Object)
    except RecursionError:
        raise PolicyError("is nested too deeply") from None
    except ValueError as error:
        hint = "; in JSON a backslash is \\\\, and / also parts folders" * ("escape" in str(error))
        raise PolicyError(f"is not valid JSON: {error}{hint}") from None


class _Object(dict[str, Any]):
    """Remembers a repeated key, for the error to be raised where the rule's number is known."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        counts = Counter(key for key, _ in pairs) if len(pairs) > len(self) else {}
        self.repeated = next((key for key, count in counts.items() if count > 1), None)


def fields(value: Any, required: Collection[str], optional: Collection[str] = ()) -> dict[str, Any]:
    if not isinstance(value, _Object):
        raise PolicyError("must be a JSON object")
    if value.repeated is not None:
        raise PolicyError(f"has the key {value.repeated!r} twice")
    for key in value:
        if key not in required and key not in optional:
            known = ", ".join([*required, *optional])
            raise PolicyError(f"unknown key {key!r}; the keys are {known}")
    for key in required:
        if key not in value:
            raise PolicyError(f"the key {key!r} is missing")
    return value


def string(value: Any, key: str) -> str:
    if not isinstance(value, str):
        raise PolicyError(f"{key!r} must be a string")
    if re.search("[\0\ud800-\udc7f\udd00-\udfff]", value):
        raise PolicyError(f"{key!r} has a NUL or half of a surrogate pair")
    return value


def array(value: Any, key: str) -> list[Any]:
    if not isinstance(value, list):
        raise PolicyError(f"{key!r} must be a list")
    return value


class Located:
    """Puts a file's name or a rule's number in front of the errors raised inside."""

    def __init__(self, where: str) -> None:
        self._where = where

    def __enter__(self) -> None:
        pass

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        if isinstance(error, PolicyError):
            raise PolicyError(f"{self._where}: {error}") from None
