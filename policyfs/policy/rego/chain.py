"""The Rego chain: its input document, and how its evaluators combine."""

import json
from collections.abc import Mapping, Sequence
from json.encoder import encode_basestring
from typing import NamedTuple, Protocol


class Evaluator(Protocol):
    name: str
    identity: str  # differs if a stable evaluator's answers may
    files: list[str]
    token_files: list[str]  # unlike `files`, never shown, even if git tracks them
    stable: bool  # the same input always gets the same answer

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

    def refusal(
        self,
        operation: str,
        path: str,
        destination: str | None = None,
        recursive: bool | None = None,
        encoding: str | None = None,
    ) -> Refusal | None:
        """Why the chain denies the operation, or None if it allows it."""
        return self._ask(self._document(operation, path, destination, recursive, encoding))

    def _document(
        self,
        operation: str,
        path: str,
        destination: str | None,
        recursive: bool | None,
        encoding: str | None,
    ) -> str:
        document = f'{{"operation":"{operation}","path":{encode_basestring(path)}'
        if destination is not None:
            document += f',"destination":{encode_basestring(destination)}'
        if recursive is not None:
            document += ',"recursive":true' if recursive else ',"recursive":false'
        if encoding is not None:
            document += f',"encoding":{encode_basestring(encoding)}'
        if not document.isascii():
            document = _valid_text(document)
        return document + self._ending

    def _ask(self, document: str) -> Refusal | None:
        refusal = None
        for evaluator in self.evaluators:
            try:
                if evaluator.allows(document):
                    if self.needs_all:
                        continue
                    return None
                refusal = refusal or Refusal(f"denied by {evaluator.name}", failed=False)
            except RuntimeError as error:
                # In `any` mode too, as in mcp-v8.
                return Refusal(f"error in {evaluator.describe(error)}", failed=True)
            if self.needs_all:
                break
        return refusal


def _valid_text(text: str) -> str:
    """Bytes that are not UTF-8 become U+FFFD. A lone surrogate would crash regorus."""
    return text.encode(errors="surrogateescape").decode(errors="replace")
