"""Loading the Rego chain from `--policies-json` or `--rego`."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from policyfs.policy.documents import Located, array, fields, parse_json, read_text, string
from policyfs.policy.levels import PolicyError
from policyfs.policy.rego.chain import Chain, Evaluator


def is_inline(json_or_file: str) -> bool:
    return json_or_file.lstrip().startswith("{")


def load_chain(
    json_or_file: str | None, rego_paths: Sequence[str], headers: Mapping[str, str]
) -> Chain | None:
    if json_or_file is None:
        local = [_local_evaluator(path) for path in rego_paths]
        return Chain(local, True, headers) if local else None
    if rego_paths:
        raise PolicyError("give --rego or --policies-json, not both")
    inline = is_inline(json_or_file)
    text = json_or_file if inline else read_text(json_or_file)
    with Located("--policies-json" if inline else json_or_file):
        document = parse_json(text)
        if not isinstance(document, dict) or "filesystem" not in document:
            raise PolicyError('has no "filesystem" entry')
        fields(document, ("filesystem",), document)
        with Located("filesystem"):
            section = fields(document["filesystem"], ("policies",), ("mode",))
            mode = string(section.get("mode", "all"), "mode").strip().lower()
            if mode not in ("all", "any"):
                raise PolicyError(f"unknown mode {mode!r:.40}; the modes are all, any")
            entries = array(section["policies"], "policies")
            if not entries:
                raise PolicyError("the list of policies is empty")
        evaluators = [_load_evaluator(entry, number) for number, entry in enumerate(entries, 1)]
        return Chain(evaluators, mode == "all", headers)


def _local_evaluator(path: str, rule: str | None = None) -> Evaluator:
    # Only a local chain pays for importing the engine.
    from policyfs.policy.rego.local import DEFAULT_RULE, LocalEvaluator

    return LocalEvaluator(path, DEFAULT_RULE if rule is None else rule)


def _load_evaluator(entry: Any, number: int) -> Evaluator:
    with Located(f"policy {number}"):
        given = fields(entry, ("url",), ("rule", "policy_path", "token_file"))
        texts = {key: string(text, key).strip() for key, text in given.items() if text is not None}
        scheme, _, rest = texts.get("url", "").partition("://")
        if scheme.lower() == "file":
            if "token_file" in texts:
                raise PolicyError("'token_file' is only for an http:// or https:// url")
            from urllib.parse import unquote

            path = rest if os.path.exists(rest) else unquote(rest)
            return _local_evaluator(path, texts.get("rule"))
        if scheme.lower() in ("http", "https"):
            # Only a remote chain pays for importing http.client.
            from policyfs.policy.rego.remote import DEFAULT_POLICY_PATH, RemoteEvaluator

            policy_path = texts.get("policy_path", DEFAULT_POLICY_PATH)
            return RemoteEvaluator(texts["url"], policy_path, texts.get("token_file"))
        raise PolicyError("the url must start with file://, http:// or https://")
