"""A policy's folder, loaded as `opa eval --data` loads it: a file left out could deny."""

import json
import os
from collections.abc import Iterator
from typing import Any

from policyfs.policy.documents import Located, parse_json, read_text
from policyfs.policy.levels import PolicyError
from policyfs.policy.rego.syntax import Module, dotted

_ENDINGS = (".rego", ".json", ".yaml", ".yml")
_MAX_DATA_BYTES = 16 << 20  # YAML's aliases can multiply a small file


class Folder:
    def __init__(self, path: str) -> None:
        self._path = path
        self.files = [*_walk(path, set())]  # with the folders, which a symlink may put elsewhere
        plain = [file for file in self.files if not os.path.isdir(file)]
        # By real path, since a Kubernetes volume shows each file several times.
        modules = {os.path.realpath(file): file for file in plain if file.endswith(".rego")}
        self.modules = list(modules.values())
        self._data_files = [file for file in plain if not file.endswith(".rego")]
        if not modules:
            raise PolicyError(f"{path}: holds no .rego file")

    def data(self, modules: list[Module]) -> str:
        """All data files as one JSON document. Each lands at the path of its folder."""
        rules = {
            f"{module.package}.{dotted(head['refr'])}": module.place(head)
            for module in modules
            for _, head in module.heads
        }
        merged: dict[str, Any] = {}
        for file in self._data_files:
            text = read_text(file)
            with Located(file):
                value = json.loads(_as_json(_parse(file, text)))
                for name in reversed(os.path.relpath(file, self._path).split("/")[:-1]):
                    value = {name: value}
                if not isinstance(value, dict):
                    raise PolicyError('must hold an object, such as {"blocked": […]}')
                _refuse_clash(value, rules)
                _merge(merged, value, "data")
        return json.dumps(merged)


def _walk(folder: str, above: set[str]) -> Iterator[str]:
    if (real := os.path.realpath(folder)) in above:
        raise PolicyError(f"{folder}: is a symlink to a folder above it")
    try:
        names = sorted(os.listdir(folder))
    except OSError as error:
        raise PolicyError(f"{folder}: {error.strerror}") from None
    for name in names:
        path = os.path.join(folder, name)
        if os.path.isdir(path):
            yield path
            yield from _walk(path, above | {real})
        elif name.endswith(_ENDINGS):
            yield path
        elif name.lower().endswith(_ENDINGS):
            raise PolicyError(f"{path}: OPA would skip this file; put its ending in lower case")


def _parse(file: str, text: str) -> Any:
    if file.endswith(".json"):
        return parse_json(text)
    from policyfs.policy.rego.yaml_data import parse_yaml  # slow to import

    return parse_yaml(text)


def _as_json(value: Any) -> str:
    pieces, size = [], 0
    try:
        for piece in json.JSONEncoder(allow_nan=False, ensure_ascii=False).iterencode(value):
            pieces.append(piece)
            if (size := size + len(piece.encode())) > _MAX_DATA_BYTES:
                raise PolicyError("is larger than 16 MiB with its aliases written out")
    except (TypeError, ValueError) as error:
        raise PolicyError(f"has a value that Rego lacks: {error}") from None
    return "".join(pieces)


def _refuse_clash(data: dict[str, Any], rules: dict[str, str]) -> None:
    for rule, place in rules.items():
        value: Any = data
        for name in rule.split(".")[1:]:
            if isinstance(value, dict):
                value = value.get(name, ...)
        if value is not ...:
            raise PolicyError(f"sets {rule}, as the rule at {place} does; rename one")


def _merge(into: dict[str, Any], more: dict[str, Any], where: str) -> None:
    for key, value in more.items():
        if key not in into:
            into[key] = value
        elif isinstance(into[key], dict) and isinstance(value, dict):
            _merge(into[key], value, f"{where}.{key}")
        else:
            raise PolicyError(f"sets {where}.{key}, as another file does; keep it in one")
