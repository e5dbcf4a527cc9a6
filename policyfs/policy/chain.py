"""The Rego chain: its configuration, its input document, and how its evaluators combine."""

import json
import os
from collections.abc import Callable, Hashable, Mapping, Sequence
from json.encoder import encode_basestring
from typing import Any, NamedTuple, Protocol
from urllib.parse import unquote

from policyfs.policy.documents import Located, array, fields, parse_json, read_text, string
from policyfs.policy.levels import PolicyError
from policyfs.policy.rego import DEFAULT_RULE, LocalEvaluator
from policyfs.policy.rego_alike import Question


class Evaluator(Protocol):
    name: str
    identity: str  # differs if a stable evaluator's answers may
    files: list[str]
    stable: bool  # the same input always gets the same answer

    @property
    def as_seen(self) -> Callable[[Question], Hashable]: ...
    def allows(self, document: str) -> bool: ...
    def describe(self, error: Exception) -> str: ...


class Refusal(NamedTuple):
    reason: str
    failed: bool  # the evaluator broke, rather than answered


class Chain:
    def __init__(
        self, evaluators: Sequence[Evaluator], needs_all: bool, headers: Mapping[str, str]
    ) -> None:
        self.evaluators = evaluators
        self.needs_all = needs_all
        self.stable = all(evaluator.stable for evaluator in evaluators)
        listed = _valid_text(json.dumps(dict(headers), ensure_ascii=False))
        self._ending = f',"mcp_headers":{listed}}}' if headers else "}"

    def identity(self) -> str:
        return repr((self.needs_all, self._ending, [each.identity for each in self.evaluators]))

    def as_seen(self, question: Question) -> Hashable:
        """Equal for questions that get the same answer on any one path."""
        return tuple(evaluator.as_seen(question) for evaluator in self.evaluators)

    def refusal(
        self,
        operation: str,
        path: str,
        destination: str | None = None,
        recursive: bool | None = None,
        encoding: str | None = None,
    ) -> Refusal | None:
        """Why the chain denies the operation, or None if it allows it."""
        document = f'{{"operation":"{operation}","path":{encode_basestring(path)}'
        if destination is not None:
            document += f',"destination":{encode_basestring(destination)}'
        if recursive is not None:
            document += ',"recursive":true' if recursive else ',"recursive":false'
        if encoding is not None:
            document += f',"encoding":{encode_basestring(encoding)}'
        if not document.isascii():
            document = _valid_text(document)
        document += self._ending

        refusal = None
        for evaluator in self.evaluators:
            try:
                if evaluator.allows(document):
                    if self.needs_all:
                        continue
                    return None
                refusal = refusal or Refusal(f"denied by {evaluator.name}", failed=False)
            except RuntimeError as error:
                refusal = refusal or Refusal(f"error in {evaluator.describe(error)}", failed=True)
            if self.needs_all:
                break
        return refusal


def _valid_text(text: str) -> str:
    """Bytes that are not UTF-8 become U+FFFD. A lone surrogate would crash regorus."""
    return text.encode(errors="surrogateescape").decode(errors="replace")


def is_inline(json_or_file: str) -> bool:
    return json_or_file.lstrip().startswith("{")


def load_chain(
    json_or_file: str | None, rego_paths: Sequence[str], headers: Mapping[str, str]
) -> Chain | None:
    if json_or_file is None:
        local = [LocalEvaluator(path, DEFAULT_RULE) for path in rego_paths]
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


def _load_evaluator(entry: Any, number: int) -> Evaluator:
    with Located(f"policy {number}"):
        given = fields(entry, ("url",), ("rule", "policy_path"))
        texts = {key: string(text, key).strip() for key, text in given.items() if text is not None}
        scheme, _, rest = texts.get("url", "").partition("://")
        if scheme.lower() == "file":
            path = rest if os.path.exists(rest) else unquote(rest)
            return LocalEvaluator(path, texts.get("rule", DEFAULT_RULE))
        if scheme.lower() in ("http", "https"):
            # Only a remote chain pays for importing http.client.
            from policyfs.policy.remote import DEFAULT_POLICY_PATH, RemoteEvaluator

            return RemoteEvaluator(texts["url"], texts.get("policy_path", DEFAULT_POLICY_PATH))
        raise PolicyError("the url must start with file://, http:// or https://")
