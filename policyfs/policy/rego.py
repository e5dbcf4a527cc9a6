"""A local evaluator: Rego files run by regorus."""

import functools
import json
import os
import re
import threading
from collections.abc import Iterator
from typing import Any

import regorus

from policyfs.policy.documents import named, read_text
from policyfs.policy.levels import PolicyError

os.environ["RUST_LIB_BACKTRACE"] = "0"  # an error would otherwise take 0.1 s to describe

DEFAULT_RULE = "data.mcp.filesystem.allow"

_CHANGING_BUILTINS = {"time.now_ns", "rand.intn", "uuid.rfc4122"}
_STUBBED_BUILTINS = {"http.send"}  # regorus lists it, but it is always undefined


class LocalEvaluator:
    def __init__(self, path: str, rule: str) -> None:
        self.name = path = os.path.abspath(named(path))
        self.files = [path, *_rego_files(path)] if os.path.isdir(path) else [path]
        self._rule = rule
        self._engine = regorus.Engine()
        self._lock = threading.Lock()
        try:
            for file in self.files[1:] or self.files:
                self._engine.add_policy(file, read_text(file))
            builtins = _builtins_called(json.loads(self._engine.get_ast_as_json()))
            self._unused = self._engine.clone()
            self.allows("{}")
        except RuntimeError as error:
            raise PolicyError(self.describe(error)) from None
        self.stable = not builtins & _CHANGING_BUILTINS

    def allows(self, document: str) -> bool:
        with self._lock:
            try:
                self._engine.set_input_json(document)
                return self._engine.eval_rule(self._rule) is True
            except (RuntimeError, KeyboardInterrupt):
                raise
            except BaseException as panic:  # how regorus's panics arrive
                self._engine = self._unused.clone()
                raise RuntimeError(f"regorus failed: {panic}") from None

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
    """Subfolders too, as OPA loads them: a module left out could be the one that denies."""

    def fail(error: OSError) -> None:
        raise PolicyError(f"{error.filename}: {error.strerror}")

    files: dict[str, str] = {}
    for above, _, names in os.walk(folder, onerror=fail):
        paths = (os.path.join(above, name) for name in sorted(names))
        # By real path, since a Kubernetes volume shows each file twice.
        files |= {os.path.realpath(path): path for path in paths if path.lower().endswith(".rego")}
    if not files:
        raise PolicyError(f"{folder}: holds no .rego file")
    return list(files.values())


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
            where = f"{module['source']['file']}:{call['span']['line']}"
            if name not in available:
                raise PolicyError(
                    f"{where}: the function {name} is not available in local policies"
                )
            if (wanted := _arguments_wanted(name)) not in (
                None,
                count := len(call["params"]),
                count - 1,
            ):
                raise PolicyError(f"{where}: {name} takes {wanted} arguments, not {count}")
            called.add(name)
    return called


@functools.cache
def _arguments_wanted(builtin: str) -> int | None:
    """regorus tells only in the error of a wrong call. One more is an output argument."""
    if builtin == "print":
        return None
    try:
        regorus.Engine().eval_query(f"{builtin}({', '.join('0' * 9)})")
    except RuntimeError as error:
        if found := re.search(r"expects (\d+) argument", str(error)):
            return int(found[1])
    return None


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
