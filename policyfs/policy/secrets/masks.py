"""Which values, keys and comments of a file may be shown, and what stands in for the others.

Everything is masked unless it is evidently harmless. A mask follows from the key and the value's
type alone, so that it says nothing of the value and still passes an application's validation.
"""

import re
from collections.abc import Iterable, Iterator

from policyfs.policy.secrets.credentials import (
    has_secret_shape,
    looks_random,
    names_credential,
    suggests_credential,
)

REFERENCE = r"\$\{[A-Z_][A-Z0-9_]*\??\}"  # to a variable, whose value is not in the file
BOOLEAN = r"(?i:true|false|yes|no|on|off)"
_LOOPBACK = r"(?:localhost|127\.0\.0\.1|0\.0\.0\.0|\[::1\])(?::\d{1,5})?"
_SCHEME = (
    r"(?:https?|wss?|s?ftp|smtps?|ldaps?|grpcs?|s3|nats|kafka|amqps?|rediss?|mongodb(?:\+srv)?"
    r"|(?:jdbc:)?(?:postgres(?:ql)?|mysql|mariadb|mssql|sqlserver|sqlite|clickhouse)"
    r"(?:\+(?:asyncpg|psycopg2?|pg8000|pymysql|aiomysql|asyncmy|aiosqlite|pyodbc))?)"
)
_USUAL_WORDS = (
    "development dev production prod staging stage test testing local ci preview sandbox default "
    "trace debug info warn warning error critical fatal verbose silent json text pretty console "
    "enabled disabled auto always never none null ~ utf-8 utf8 utc en en-us en_us "
    "postgres postgresql mysql sqlite redis memory http https"
)
_HARMLESS = (
    rf"(?ai){BOOLEAN}|-?\d{{1,5}}(?:\.\d{{1,3}})?|{'|'.join(_USUAL_WORDS.split())}"
    rf"|{_LOOPBACK}|{_SCHEME}://{_LOOPBACK}(?-i:/[a-z_-]{{0,20}}\d{{0,2}}){{0,4}}"
)
# Bundlers put these variables into the code that every visitor downloads.
_PUBLIC_PREFIXES = (
    *("VITE_", "NEXT_PUBLIC_", "NUXT_PUBLIC_", "EXPO_PUBLIC_", "REACT_APP_", "VUE_APP_", "GATSBY_"),
)
_MASKS_BY_TYPE = {
    BOOLEAN: "false",
    r"[-+]?\d+": "1",
    r"[-+]?\d+\.\d+": "1.0",
    r"\d{4}-\d\d-\d\d": "1970-01-01",
    r"\d{4}-\d\d-\d\d[T ]\d\d:[\d:.+Z-]+": "1970-01-01T00:00:00Z",
    r"\d{1,3}(?:\.\d{1,3}){3}": "192.0.2.1",
    r"(?i:[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12})": "00000000-0000-4000-8000-000000000000",
    r"[\w.+-]+@[\w-]+(?:\.[\w-]+)+": "redacted@example.com",
    r"\[.*\]": "[]",
    r"\{.*\}": "{}",
}
_CREDENTIAL_MASK = "redacted" * 4  # applications ask for 32 characters or more
_LONGEST_KEY = 200


class Unparsable(ValueError):
    """The text is not in the format that its name promises."""


def mask_for(key: str, value: str) -> str:
    if re.match(r"[A-Za-z][\w+.:-]{0,40}://", value):
        known = re.match(f"{_SCHEME}://", value)
        # A client of Sentry's kind refuses an address without a user and a project.
        rest = "redacted@redacted.invalid/1" if "dsn" in key.lower() else "redacted.invalid"
        return (known[0] if known else "https://") + rest
    for shape, mask in _MASKS_BY_TYPE.items():
        if re.fullmatch(shape, value, re.ASCII | re.DOTALL):
            return mask
    return _CREDENTIAL_MASK if suggests_credential(key) else "redacted"


def _is_harmless(key: str, value: str) -> bool:
    if not value or re.fullmatch(REFERENCE, value):
        return True
    if key.startswith(_PUBLIC_PREFIXES) and value.isprintable():
        return not has_secret_shape(value)
    return bool(re.fullmatch(_HARMLESS, value)) and not suggests_credential(key)


def holds_credential(prose: str) -> bool:
    """For free text, where a value that is merely unknown cannot count."""
    if has_secret_shape(prose) or looks_random(prose):
        return True
    said = re.findall(r"(?<![\w-])([\w-]++)[\"']?[ \t]*+(?:[=:]|is\b)[ \t]*+(?=\S)", prose)
    return any(map(names_credential, said))


class Masker:
    """Goes through one file, and keeps what it has taken out."""

    def __init__(self) -> None:
        self.removed: list[str] = []

    def value(self, key: str, value: str) -> str:
        if _is_harmless(key, value):
            return value
        self.removed.append(value)
        return mask_for(key, value)

    def keeps_key(self, key: str) -> bool:
        is_name = key.isprintable() and len(key) <= _LONGEST_KEY
        if is_name and not has_secret_shape(key) and not looks_random(key):
            return True
        self.removed.append(key)
        return False

    def comment(self, text: str) -> None:
        """No comment is served masked, but one with a credential makes its file a secret."""
        settings = re.findall(r"(?<![\w.-])([\w.-]++)[ \t]*+=[ \t]*+(\S*)", text)
        is_one_odd_word = re.fullmatch(r"(?=\S*\d)(?=\S*[A-Za-z])[^\s=]{6,}", text.strip("#; \t"))
        if (
            any(not _is_harmless(key, value.strip("\"'")) for key, value in settings)
            or is_one_odd_word
            or holds_credential(text)
        ):
            self.removed.append(text)

    def settings(self, lines: Iterable[tuple[str, str | None]]) -> Iterator[tuple[str, str]]:
        """The masked settings of a format that goes by lines. A bare word has no value.

        A secret may run on over lines that a parser takes for settings of their own.
        """
        closer: str | None = None  # what will end the secret that is running on
        after_secret = after_bare_word = False
        for key, value in lines:
            line = key if value is None else f"{key}={value}"
            removed_before = len(self.removed)
            is_padding = value is not None and not value.strip("=")
            is_tail = is_padding and (after_bare_word or (after_secret and not _is_snake_case(key)))
            if closer is not None or value is None or is_tail:
                self.removed.append(line)
            elif self.keeps_key(key):
                yield key, self.value(key, value)
            after_secret, after_bare_word = len(self.removed) > removed_before, value is None
            closer = _closer_after(line, value, closer)


def _is_snake_case(key: str) -> bool:
    return bool(re.fullmatch(r"[A-Z][A-Z\d]*(?:_[A-Z\d]+)+|[a-z]+(?:[_-][a-z]+)+", key))


def _closer_after(line: str, value: str | None, closer: str | None) -> str | None:
    """The empty closer ends a secret with the very next line."""
    if closer and closer not in line:
        return closer
    if line.rfind("-----BEGIN") > line.rfind("-----END"):
        return "-----END"
    if closer is None and value and value[0] == "`" and value.count("`") == 1:
        return "`"
    return "" if line.endswith("\\") else None
