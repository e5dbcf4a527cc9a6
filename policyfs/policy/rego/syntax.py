"""Reading the syntax tree of Rego modules, as regorus gives it in JSON."""

import functools
import re
from collections.abc import Collection, Iterator
from typing import Any

import regorus

from policyfs.policy.levels import PolicyError
from policyfs.policy.rego import functions


class Module:
    def __init__(self, parsed: Any) -> None:
        self.tree = parsed["ast"]
        self.file: str = parsed["source"]["file"]
        self._source: bytes = parsed["source"]["contents"].encode()
        self.package = f"data.{dotted(self.tree['package']['refr'])}"
        self.imports: dict[str, str] = {}
        for each in self.tree["imports"]:
            name = dotted(each["refr"])
            self.imports[self.text(each["as"]) if each.get("as") else name.split(".")[-1]] = name
        self.heads = [_head(rule) for rule in self.tree["rules"]]
        self.names = {"input", "data", *self.imports}  # what means something in any rule
        self.functions: set[str] = set()  # of all modules, by their full names

    def text(self, span: Any) -> str:
        return self._source[span["start"] : span["end"]].decode()

    def place(self, node: Any) -> str:
        return f"{self.file}:{node['span']['line']}"

    def full_name(self, reference: Any) -> str:
        name = dotted(reference)
        first, dot, rest = name.partition(".")
        if first in self.imports:
            return self.imports[first] + dot + rest
        return name if first in ("data", "input") else f"{self.package}.{name}"

    def builtin(self, call: Any) -> str | None:
        """The name of the function, unless the policy defines it."""
        return None if self.full_name(call["fcn"]) in self.functions else dotted(call["fcn"])


def read_modules(parsed: list[Any]) -> list[Module]:
    modules = [Module(each) for each in parsed]
    defined: set[str] = set()
    names: dict[str, set[str]] = {module.package: set() for module in modules}
    for module in modules:
        for kind, head in module.heads:
            names[module.package].add(dotted(head["refr"]).partition(".")[0])
            if kind == "Func" or head.get("args"):
                defined.add(f"{module.package}.{dotted(head['refr'])}")
    for module in modules:
        module.functions = defined
        module.names |= names[module.package]
    return modules


def _head(rule: Any) -> tuple[str, Any]:
    kind, node = unwrap(rule)
    return unwrap(node["head"]) if kind == "Spec" else (kind, node)


def builtins_called(modules: list[Module]) -> set[str]:
    """Refuses unknown functions now; regorus would fail only on the input that reaches one."""
    called = set()
    for module in modules:
        for call in find(module.tree["rules"], "Call"):
            if not (name := module.builtin(call)):
                continue
            where = module.place(call)
            if name not in functions.AVAILABLE:
                raise PolicyError(
                    f"{where}: the function {name} is not available in local policies; "
                    f"use {functions.INSTEAD.get(name, 'an OPA server')}"
                )
            count = len(call["params"])
            if (wanted := _arguments_wanted(name)) not in (None, count, count - 1):
                raise PolicyError(f"{where}: {name} takes {wanted} arguments, not {count}")
            called.add(name)
    return called


def require_single_value(modules: list[Module], rule: str) -> None:
    """A function, a set or an object in the rule's place could never be `true`."""
    places = []
    for module in modules:
        for kind, head in module.heads:
            name = f"{module.package}.{dotted(head['refr'])}"
            if name == rule and kind == "Compr":
                return
            if f"{name}.".startswith(f"{rule}.") and kind != "Default":
                places.append(module.place(head))
    if places:
        raise PolicyError(f"{places[0]}: {rule} must be true or false")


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


def unwrap(tree: Any) -> tuple[str, Any]:
    """A node's kind, and its fields."""
    ((kind, node),) = tree.items()
    return kind, node


def dotted(reference: Any) -> str:
    kind, node = unwrap(reference)
    if kind == "RefDot":
        return f"{dotted(node['refr'])}.{node['field'][1]}"
    if kind == "RefBrack":
        return f"{dotted(node['refr'])}.{dotted(node['index'])}"
    return str(node.get("value"))


def find(tree: Any, kind: str, not_below: Collection[str] = ()) -> Iterator[Any]:
    stack = [tree]
    while stack:
        node = stack.pop()
        if isinstance(node, dict):
            if kind in node:
                yield node[kind]
            stack += (part for key, part in node.items() if key != "span" and key not in not_below)
        elif isinstance(node, list):
            stack += node
