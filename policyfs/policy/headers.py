"""A mount's headers as they may be stored."""

import hashlib
import json
from collections.abc import Mapping

from policyfs.policy.secrets.credentials import has_secret_shape, suggests_credential

REDACTED_HEADER = "[redacted]"


def without_credentials(headers: Mapping[str, str]) -> dict[str, str]:
    return {
        key: REDACTED_HEADER if suggests_credential(key) or has_secret_shape(value) else value
        for key, value in headers.items()
    }


def identity_of(headers: Mapping[str, str]) -> str:
    return hashlib.sha256(json.dumps(sorted(headers.items())).encode()).hexdigest()
