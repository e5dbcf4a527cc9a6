"""Adds the `rego` key of level files to the owner's chain."""

from collections.abc import Mapping
from typing import Any

from policyfs.policy.documents import Located
from policyfs.policy.project import LevelFiles, keep_to_project
from policyfs.policy.rego.chain import Chain, Refusal
from policyfs.policy.rego.config import load_chain


def extend_chain(
    chain: Chain | None, files: LevelFiles, headers: Mapping[str, str]
) -> tuple[Chain | None, list[str]]:
    """The files' policies must all allow, whatever the chain's mode.

    Also returns the Rego files that are the owner's, and not a project's.
    """
    owners = files_of(chain)
    for file in files:
        with Located(file.path):
            more = load_chain(None, file.rego, headers)
        if file is files.given:
            owners += files_of(more)
        else:
            keep_to_project(file, files_of(more))
        chain = _Both(chain, more, headers) if chain and more else chain or more
    return chain, owners


def files_of(chain: Chain | None) -> list[str]:
    return [file for each in chain.evaluators for file in each.files] if chain else []


class _Both(Chain):
    def __init__(self, first: Chain, second: Chain, headers: Mapping[str, str]) -> None:
        super().__init__([*first.evaluators, *second.evaluators], True, headers)
        self._first, self._second = first, second

    def identity(self) -> str:
        return self._first.identity() + self._second.identity()

    def refusal(self, *request: Any, **options: Any) -> Refusal | None:
        return self._first.refusal(*request, **options) or self._second.refusal(*request, **options)
