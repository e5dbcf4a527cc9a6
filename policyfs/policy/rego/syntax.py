"""Reading the syntax tree of Rego modules, as regorus gives it in JSON."""

import functools
import re
from collections.abc import Iterator
from typing import Any

import regorus

from policyfs.policy.levels import PolicyError

_STUBBED_BUILTINS = {"http.send"}  # regorus lists it, but it is always undefined


def builtins_called(modules: list[Any]) -> set[str]:
    """Refuses unknown functions now; regorus would fail only on the input that reaches one."""
    defined = {
        f"{_package(module)}.{dotted(function['refr'])}"
        for module in modules
        for function in find(module["ast"]["rules"], "Func")
    }
    called = set()
    for module in modules:
        imported = [(dotted(each["refr"]), each) for each in module["ast"]["imports"]]
        aliases = {_alias(module, each) or name.rpartition(".")[2]: name for name, each in imported}
        for call in find(module["ast"]["rules"], "Call"):
            name = dotted(call["fcn"])
            first, dot, rest = name.partition(".")
            if defined & {f"{_package(module)}.{name}", aliases.get(first, first) + dot + rest}:
                continue
            where = f"{module['source']['file']}:{call['span']['line']}"
            if not is_builtin(name) or name in _STUBBED_BUILTINS:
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


def require_single_value(modules: list[Any], rule: str) -> None:
    """A function, a set or an object in the rule's place could never be `true`."""
    places = []
    for module in modules:
        for definition in find(module["ast"]["rules"], "Spec"):
            ((kind, head),) = definition["head"].items()
            name = f"{_package(module)}.{dotted(head['refr'])}"
            if name == rule and kind == "Compr":
                return
            if f"{name}.".startswith(f"{rule}."):
                places.append(f"{module['source']['file']}:{head['span']['line']}")
    if places:
        raise PolicyError(f"{places[0]}: {rule} must be true or false")


def is_builtin(name: str) -> bool:
    return name in _builtins()


@functools.cache
def _builtins() -> set[str]:
    runtime = regorus.Engine().eval_query("opa.runtime().builtins")
    return {"print", *runtime["result"][0]["expressions"][0]["value"]}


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
    return f"data.{dotted(module['ast']['package']['refr'])}"


def _alias(module: Any, statement: Any) -> str:
    span = statement.get("as")
    source: bytes = module["source"]["contents"].encode()
    return source[span["start"] : span["end"]].decode() if span else ""


def dotted(reference: Any) -> str:
    ((kind, node),) = reference.items()
    if kind == "RefDot":
        return f"{dotted(node['refr'])}.{node['field'][1]}"
    if kind == "RefBrack":
        return f"{dotted(node['refr'])}.{dotted(node['index'])}"
    return str(node.get("value"))


def find(tree: Any, kind: str) -> Iterator[Any]:
    stack = [tree]
    while stack:
        node = stack.pop()
        if isinstance(node, dict):
            if kind in node:
                yield node[kind]
            stack += node.values()
        elif isinstance(node, list):
            stack += node
