"""A local evaluator: Rego files run by regorus."""

import json
import os
import re
import threading
from collections.abc import Iterator
from typing import Any

import regorus

from policyfs.policy.documents import read_text
from policyfs.policy.levels import PolicyError

DEFAULT_RULE = "data.mcp.filesystem.allow"

_CHANGING_BUILTINS = {"time.now_ns", "rand.intn", "uuid.rfc4122"}
_STUBBED_BUILTINS = {"http.send"}  # regorus lists it, but it is always undefined


class LocalEvaluator:
    def __init__(self, path: str, rule: str) -> None:
        self.name = path
        self.files = [path, *_rego_files(path)] if os.path.isdir(path) else [path]
        self._rule = rule
        self._engine = regorus.Engine()
        self._lock = threading.Lock()
        try:
            for file in self.files[1:] or self.files:
                self._engine.add_policy(file, read_text(file))
            builtins = _builtins_called(json.loads(self._engine.get_ast_as_json()))
            self.allows("{}")
        except RuntimeError as error:
            raise PolicyError(self.describe(error)) from None
        self.stable = not builtins & _CHANGING_BUILTINS

    def allows(self, document: str) -> bool:
        with self._lock:
            self._engine.set_input_json(document)
            return self._engine.eval_rule(self._rule) is True

    def describe(self, error: Exception) -> str:
        """One line from regorus's source excerpt and backtrace."""
        text = str(error).partition("Stack backtrace")[0].strip()
        if "not a valid rule path" in text:
            return f"{self.name}: has no rule {self._rule}"
        where = re.search(r"--> (.*)", text)
        what = re.search(r"^error: (.*)", text, re.MULTILINE)
        return (
            f"{where[1] if where else self.name}: {' '.join((what[1] if what else text).split())}"
        )


def _rego_files(folder: str) -> list[str]:
    try:
        names = sorted(name for name in os.listdir(folder) if name.lower().endswith(".rego"))
    except OSError as error:
        raise PolicyError(f"{folder}: {error.strerror}") from None
    if not names:
        raise PolicyError(f"{folder}: holds no .rego file")
    return [os.path.join(folder, name) for name in names]


def _builtins_called(modules: list[Any]) -> set[str]:
    """Refuses unknown functions now; regorus would fail only on the input that reaches one."""
    runtime = regorus.Engine().eval_query("opa.runtime().builtins")
    available = {"print", *runtime["result"][0]["expressions"][0]["value"]} - _STUBBED_BUILTINS
    defined = {
        f"{_package(module)}.{_dotted(function['refr'])}"
        for module in modules
        for function in _find(module["ast"]["rules"], "Func")
    }
    called = set()
    for module in modules:
        imported = [(_dotted(each["refr"]), each) for each in module["ast"]["imports"]]
        aliases = {_alias(module, each) or name.rpartition(".")[2]: name for name, each in imported}
        for call in _find(module["ast"]["rules"], "Call"):
            name = _dotted(call["fcn"])
            first, dot, rest = name.partition(".")
            if defined & {f"{_package(module)}.{name}", aliases.get(first, first) + dot + rest}:
                continue
            if name not in available:
                where = f"{module['source']['file']}:{call['span']['line']}"
                raise PolicyError(
                    f"{where}: the function {name} is not available in local policies"
                )
            called.add(name)
    return called


def _package(module: Any) -> str:
    return f"data.{_dotted(module['ast']['package']['refr'])}"


def _alias(module: Any, statement: Any) -> str:
    span = statement.get("as")
    source: bytes = module["source"]["contents"].encode()
    return source[span["start"] : span["end"]].decode() if span else ""


def _dotted(reference: Any) -> str:
    ((kind, node),) = reference.items()
    if kind == "RefDot":
        return f"{_dotted(node['refr'])}.{node['field'][1]}"
    if kind == "RefBrack":
        return f"{_dotted(node['refr'])}.{_dotted(node['index'])}"
    return str(node.get("value"))


def _find(tree: Any, kind: str) -> Iterator[Any]:
    stack = [tree]
    while stack:
        node = stack.pop()
        if isinstance(node, dict):
            if kind in node:
                yield node[kind]
            stack += node.values()
        elif isinstance(node, list):
            stack += node
