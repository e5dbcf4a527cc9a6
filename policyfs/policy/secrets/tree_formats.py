"""JSON, TOML and YAML without their secrets. A value is judged under all the keys above it."""

import json
from typing import Any

from policyfs.policy.secrets.credentials import suggests_credential
from policyfs.policy.secrets.masks import Masker, Unparsable

# A longer list of plain values may be one secret in pieces, such as a key's bytes.
_LONGEST_PLAIN_LIST = 8
_IN_PIECES = "secret"
_YAML_TAGS = "tag:yaml.org,2002:"


def _key_below(above: str, key: str) -> str:
    return above if suggests_credential(above) else key


def _masked(item: Any, key: str, masker: Masker) -> Any:
    if isinstance(item, dict):
        return {
            name: _masked(value, _key_below(key, name), masker)
            for name, value in item.items()
            if masker.keeps_key(name)
        }
    if isinstance(item, list):
        if sum(not isinstance(each, dict | list) for each in item) > _LONGEST_PLAIN_LIST:
            return [_masked(each, _IN_PIECES, masker) for each in item][:1]
        return [_masked(each, key, masker) for each in item]
    if isinstance(item, str):
        return masker.value(key, item)
    if item is None or masker.value(key, str(item)) == str(item):
        return item
    if isinstance(item, int | float):
        return False if isinstance(item, bool) else type(item)(1)
    return type(item).min  # TOML's dates and times


def mask_json(text: str, masker: Masker) -> str:
    return json.dumps(_masked(json.loads(text), "", masker), indent=2) + "\n"


def mask_toml(text: str, masker: Masker) -> str:
    import tomllib

    import tomli_w

    # The parser's time and memory grow with the square of a dotted key's parts.
    if any(line.partition("=")[0].count(".") > 100 for line in text.split("\n")):
        raise Unparsable
    return tomli_w.dumps(_masked(tomllib.loads(text), "", masker))


def mask_yaml(text: str, masker: Masker) -> str:
    """Works on the syntax tree: no tag runs a constructor, and tags and anchors are not kept."""
    import yaml

    resolver, budget = yaml.resolver.Resolver(), 4 * len(text) + 1000

    def scalar(node: yaml.Node, value: str) -> yaml.Node:
        is_text = node.tag == f"{_YAML_TAGS}str"
        tag = resolver.resolve(yaml.ScalarNode, value, (not is_text, is_text))
        return yaml.ScalarNode(tag, value)

    def masked(node: yaml.Node, key: str) -> yaml.Node:
        nonlocal budget
        budget -= 1 + len(node.value)
        if budget < 0:
            raise Unparsable  # aliases of aliases
        if isinstance(node, yaml.ScalarNode):
            return scalar(node, masker.value(key, node.value))
        if isinstance(node, yaml.SequenceNode):
            in_pieces = (
                sum(isinstance(n, yaml.ScalarNode) for n in node.value) > _LONGEST_PLAIN_LIST
            )
            items = [masked(each, _IN_PIECES if in_pieces else key) for each in node.value]
            return yaml.SequenceNode(f"{_YAML_TAGS}seq", items[:1] if in_pieces else items)
        if not all(isinstance(name, yaml.ScalarNode) for name, _ in node.value):
            raise Unparsable
        pairs = [
            (scalar(name, name.value), masked(value, _key_below(key, name.value)))
            for name, value in node.value
            if masker.keeps_key(name.value)
        ]
        return yaml.MappingNode(f"{_YAML_TAGS}map", pairs)

    try:
        documents = [masked(each, "") for each in yaml.compose_all(text, yaml.SafeLoader)]
        return str(yaml.serialize_all(documents, Dumper=yaml.SafeDumper, allow_unicode=True))
    except yaml.YAMLError:
        raise Unparsable from None
