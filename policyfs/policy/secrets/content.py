"""Judges a file by its content, and makes the copy without its secrets. Touches no file."""

import functools
import json
import re
from collections.abc import Callable
from typing import NamedTuple

from policyfs.policy.secrets.credentials import has_service_token
from policyfs.policy.secrets.findings import Finding
from policyfs.policy.secrets.line_formats import mask_dotenv, mask_ini, mask_npmrc
from policyfs.policy.secrets.masks import Masker
from policyfs.policy.secrets.pem import mask_pem
from policyfs.policy.secrets.tree_formats import mask_json, mask_toml, mask_yaml

MAX_BYTES = 1 << 20

Format = Callable[[str, Masker], str]

# The first that is found in the file's name, so that a copy keeps its format.
_FORMATS: dict[str, Format] = {
    r"\.npmrc": mask_npmrc,
    r"\.(?:json|tfstate)(?![a-z])": mask_json,
    r"\.ya?ml(?![a-z])|\.kube/config|kubeconfig": mask_yaml,
    r"\.toml(?![a-z])": mask_toml,
    r"\.(?:ini|cfg|cnf|pypirc)(?![a-z])|\.aws/(?:config|credentials)": mask_ini,
    r"\.(?:pem|key|crt|cer|pub)(?![a-z])|id_(?:rsa|dsa|ecdsa|ed25519)": mask_pem,
    r"\.env|\.dev\.vars": mask_dotenv,
}
_FIXTURE_FOLDER = (
    r"(?i)(?:.*[-_. ])?_*(?:tests?|testing|test_?data|testcerts|specs?|e2e|fixtures?|examples?"
    r"|samples?|demos?|playgrounds?|(?:mock|dummy)(?:s|server)?)_*(?:[-_. ].*)?"
)


class Masked(NamedTuple):
    content: bytes
    removed: list[str]  # empty if the file itself holds nothing to mask


def format_of(path: str) -> Format | None:
    found = (masks for shape, masks in _FORMATS.items() if re.search(f"(?i)({shape})[^/]*$", path))
    return next(found, None)


@functools.lru_cache(maxsize=8)  # a test file is judged at each use until it is committed
def mask(path: str, data: bytes) -> Masked | None:
    """None for a file of no known format, one that does not parse, and one that is too large."""
    if len(data) > MAX_BYTES:
        return None
    masks, masker = format_of(path), Masker()
    try:
        text = re.sub(r"\r\n?", "\n", data.decode(json.detect_encoding(data)))
        if not text.strip():
            return Masked(b"", [])
        if masks is None or "\0" in text:
            return None
        masked = masks(text, masker)
        if not masker.removed and masks not in (mask_npmrc, mask_pem):
            _check_leftovers(text, masked, masker)
        return Masked(masked.encode(), masker.removed)
    except (ValueError, RecursionError):
        return None


def _check_leftovers(text: str, masked: str, masker: Masker) -> None:
    """A parser passes over comments, and over a value that a second one of its key replaces."""
    comment = r"(?m)(?<!\S)#.*|^[ \t]*+;.*"
    for each in re.findall(comment, text):
        masker.comment(each)
    words = [set(re.findall(r"\w+", each)) for each in (re.sub(comment, "", text), masked)]
    masker.removed += words[0] - words[1]


def judge(path: str, data: bytes, committed: Callable[[], bool] = lambda: False) -> Finding:
    """For a built-in secret name. `path` starts at the top of the repository or the root.

    `committed` says whether git has committed this content there, and is asked only if it matters.
    """
    return judge_masked(path, data, mask(path, data), committed)


def judge_masked(
    path: str, data: bytes, masked: Masked | None, committed: Callable[[], bool]
) -> Finding:
    if len(data) > MAX_BYTES:
        return Finding.TOO_LARGE
    if masked and not masked.removed:
        return Finding.NOTHING_TO_MASK
    is_test_file = any(re.fullmatch(_FIXTURE_FOLDER, name) for name in path.split("/")[:-1])
    text = data.replace(b"\0", b"").decode("latin-1")  # without its NULs, UTF-16 reads as ASCII
    if is_test_file and not has_service_token(text) and committed():
        return Finding.FIXTURE
    if masked is None:
        return Finding.UNPARSABLE
    return Finding.NPM_CREDENTIAL if format_of(path) is mask_npmrc else Finding.SECRET
