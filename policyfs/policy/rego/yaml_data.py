"""A YAML data file. Parsers differ on what `no`, `010` or `1:30` is, so those must be quoted."""

import json
import re
from typing import Any

import yaml

from policyfs.policy.levels import PolicyError

_AS_IN_JSON = re.compile(r"true|false|null|-?(0|[1-9][0-9]{0,14})(\.[0-9]{1,9})?")
_UNCERTAIN = re.compile(
    r"(?i)y|n|yes|no|on|off|true|false|null|[-+]?\.(inf|nan)"
    r"|[-+]?(0[box][0-9a-f_]+|(?=\.?[0-9])[0-9_:]*\.?[0-9_]*(e[-+]?[0-9_]+)?)"
)
_PLAIN, _MERGE = "tag:policyfs:plain", "tag:yaml.org,2002:merge"


class _Loader(yaml.SafeLoader):
    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        if kind is yaml.ScalarNode and implicit[0] and value != "<<":
            return _PLAIN
        return super().resolve(kind, value, implicit)

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        for number, (key, _) in enumerate(node.value):
            line = key.start_mark.line + 1
            if key.tag == _PLAIN and _plain(self, key) is None:
                raise PolicyError(f"line {line}: a key cannot be null; put it in quotes")
            if key.tag == _MERGE and number:  # OPA would let it replace the keys before it
                raise PolicyError(f"line {line}: put << before the other keys")
        super().flatten_mapping(node)


def _plain(_loader: _Loader, node: yaml.Node) -> Any:
    text = node.value
    if text in ("", "~"):
        return None
    if _AS_IN_JSON.fullmatch(text):
        return json.loads(text)
    if _UNCERTAIN.fullmatch(text):
        raise PolicyError(
            f'line {node.start_mark.line + 1}: write "{text}" for a text, '
            "or else true, false, null or a plain decimal number"
        )
    return text


_Loader.add_constructor(_PLAIN, _plain)


def parse_yaml(text: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except (yaml.YAMLError, ValueError) as error:
        raise PolicyError(f"is not valid YAML: {' '.join(str(error).split())}") from None
