"""`git status` rewrites the index without changing what it says. That is no edit."""

import hashlib

from policyfs.git.files import Uninspectable
from policyfs.git.index import index_entries


def digest_of(index: bytes) -> bytes | None:
    """Of the staged paths and their content."""
    is_sha256 = hashlib.sha256(index[:-32]).digest() == index[-32:]
    try:
        entries = index_entries(index, 32 if is_sha256 else 20)
    except Uninspectable:
        return None
    return hashlib.sha256(b"".join(b"%b\0%b" % entry for entry in entries)).digest()
