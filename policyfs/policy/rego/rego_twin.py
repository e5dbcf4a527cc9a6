"""Builds a policy's twin: the same rules, but each test of a path first notes its operand."""

import json
from collections.abc import Callable
from typing import Any

import regorus

from policyfs.policy.rego.path_tests import MAX_TESTS
from policyfs.policy.rego.rego_flow import Site
from policyfs.policy.rego.syntax import dotted, find, mentions

_PACKAGE, _EXTENSION = "policyfs_noting", "policyfs_note"
_NOTED = f"data.{_PACKAGE}.noted"
# Only strings cross over: they are all that a path can match, and Python takes 0 for false.
_NOTING = f"""package {_PACKAGE}
noted(kind, operand) := operand if {_EXTENSION}(kind, texts(items(kind, operand)))
texts(collection) := [each | some each in collection; is_string(each)]
items(kind, operand) := operand if kind == "in" else := [operand]
"""


def twin_engine(
    modules: list[Any], sites: list[Site], note: Callable[[str, list[str]], bool]
) -> regorus.Engine | None:
    """None unless it differs from the policy in nothing but the notes."""
    if len(sites) > MAX_TESTS or _could_see_notes(modules):
        return None
    engine = regorus.Engine()
    engine.add_extension(_EXTENSION, 2, note)
    try:
        for source in (module["source"] for module in modules):
            own = [site for site in sites if site.file == source["file"]]
            engine.add_policy(source["file"], _with_notes(source["contents"], own))
        twins = json.loads(engine.get_ast_as_json())
        engine.add_policy(_PACKAGE, _NOTING)
        notes = sum(dotted(call["fcn"]) == _NOTED for call in find(twins, "Call"))
        is_faithful = notes == len(sites) and _meaning(twins) == _meaning(modules)
    except (RuntimeError, RecursionError):
        return None
    return engine if is_faithful else None


def _could_see_notes(modules: list[Any]) -> bool:
    uses = sum(each["value"] == "data" for each in find(modules, "Var"))
    by_name = sum(
        each["refr"].get("Var", {}).get("value") == "data" for each in find(modules, "RefDot")
    )
    return bool(uses > by_name or mentions(_PACKAGE, modules) or mentions(_EXTENSION, modules))


def _with_notes(source: str, sites: list[Site]) -> str:
    text = bytearray(source.encode())
    insertions = [(site.start, f' {_NOTED}("{site.kind}", ') for site in sites]
    for at, insertion in sorted(insertions + [(site.end, ")") for site in sites], reverse=True):
        text[at:at] = insertion.encode()
    return text.decode()


def _meaning(tree: Any) -> Any:
    """The syntax tree without notes, positions and numbering."""
    match tree:
        case {"Call": {"fcn": function, "params": [_, operand]}} if dotted(function) == _NOTED:
            return _meaning(operand)
        case {"ast": module}:
            return _meaning([module["package"], module["imports"], module["rules"]])
        case {"line": _, "start": _, "end": _}:
            return None
        case dict():
            return {key: _meaning(part) for key, part in tree.items() if not key.endswith("idx")}
        case list():
            return [_meaning(part) for part in tree]
    return tree
