"""The Rego chain: its input document, how its evaluators combine, and which answers are reused."""

import json
from collections.abc import Callable, Hashable, Mapping, Sequence
from json.encoder import encode_basestring
from typing import NamedTuple, Protocol

from policyfs.policy.rego.path_tests import PathTests
from policyfs.policy.rego.rego_alike import Question

_MAX_ANSWERS = 4096


class Evaluator(Protocol):
    name: str
    identity: str  # differs if a stable evaluator's answers may
    files: list[str]
    stable: bool  # the same input always gets the same answer

    @property
    def as_seen(self) -> Callable[[Question], Hashable]: ...
    def allows(self, document: str) -> bool: ...
    def noting(self, tests: PathTests) -> "Evaluator | None": ...
    def describe(self, error: Exception) -> str: ...


class Refusal(NamedTuple):
    reason: str
    failed: bool  # the evaluator broke, rather than answered


_UNASKED = Refusal("", failed=True)


class Chain:
    def __init__(
        self, evaluators: Sequence[Evaluator], needs_all: bool, headers: Mapping[str, str]
    ) -> None:
        self.evaluators = evaluators
        self.needs_all = needs_all
        self.stable = all(evaluator.stable for evaluator in evaluators)
        listed = _valid_text(json.dumps(dict(headers), ensure_ascii=False))
        self._ending = f',"mcp_headers":{listed}}}' if headers else "}"
        self._tests = PathTests()
        self._twins = [twin for each in evaluators if (twin := each.noting(self._tests))]
        self._tests.usable = len(self._twins) == len(evaluators)
        self._answers: dict[Hashable, Refusal | None] = {}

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
        likeness = self._likeness(operation, path, destination, recursive, encoding)
        refusal = self._answers.get(likeness, _UNASKED)
        if refusal is not _UNASKED:
            return refusal
        document = self._document(operation, path, destination, recursive, encoding)
        refusal = self._ask(document)
        # The twins' run adds the tests on which this answer rests.
        if likeness and self._twins_agree(document):
            if len(self._answers) >= _MAX_ANSWERS:
                self._answers.clear()
            if likeness := self._likeness(operation, path, destination, recursive, encoding):
                self._answers[likeness] = refusal
        return refusal

    def _likeness(
        self,
        operation: str,
        path: str,
        destination: str | None,
        recursive: bool | None,
        encoding: str | None,
    ) -> Hashable:
        """Equal for requests that no test noted so far tells apart. None: like no other."""
        of_path = self._tests.outcomes(path)
        of_destination = None if destination is None else self._tests.outcomes(destination)
        if of_path is None or (of_destination is None and destination is not None):
            return None
        return operation, recursive, encoding, of_path, of_destination

    def _twins_agree(self, document: str) -> bool:
        """False too where a policy fails, even if another allows: its notes are then incomplete."""
        for evaluator, twin in zip(self.evaluators, self._twins, strict=True):
            if (answer := _answer(evaluator, document)) is None:
                return False
            if _answer(twin, document) is not answer:
                self._tests.usable = False
        return self._tests.usable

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
                refusal = refusal or Refusal(f"error in {evaluator.describe(error)}", failed=True)
            if self.needs_all:
                break
        return refusal


def _answer(evaluator: Evaluator, document: str) -> bool | None:
    try:
        return evaluator.allows(document)
    except RuntimeError:
        return None


def _valid_text(text: str) -> str:
    """Bytes that are not UTF-8 become U+FFFD. A lone surrogate would crash regorus."""
    return text.encode(errors="surrogateescape").decode(errors="replace")
