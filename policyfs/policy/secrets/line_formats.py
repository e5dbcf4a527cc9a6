"""dotenv, INI and .npmrc without their secrets."""

import io
import json
import re
from collections.abc import Iterator

from policyfs.policy.secrets.credentials import (
    has_secret_shape,
    looks_random,
    names_credential,
    without_url_credentials,
)
from policyfs.policy.secrets.masks import BOOLEAN, REFERENCE, Masker, Unparsable, mask_for

_NO_SECTION = "\0"


def mask_dotenv(text: str, masker: Masker) -> str:
    from dotenv.parser import parse_stream

    exported = set()

    def lines() -> Iterator[tuple[str, str | None]]:
        for key, value, (line, _), failed in parse_stream(io.StringIO(text)):
            if failed and re.search("[\"']", line):
                raise Unparsable  # there is no telling where the quoted text ends
            if failed:
                yield line.strip(), None
            elif key is not None:
                if line.split()[0] == "export":
                    exported.add(key)
                yield (key, value) if re.fullmatch(r"[\w.-]+", key) else (line.strip(), None)

    return "".join(
        f"{'export ' * (key in exported)}{key}={_quoted(value)}\n"
        for key, value in masker.settings(lines())
    )


def _quoted(value: str) -> str:
    if re.fullmatch(r"[\w@%+:,./${}\[\]-]*", value):
        return value
    return json.dumps(value, ensure_ascii=False) if "'" in value else f"'{value}'"


def mask_ini(text: str, masker: Masker) -> str:
    import configparser

    class KeepsCase(configparser.RawConfigParser):
        def optionxform(self, optionstr: str) -> str:
            return optionstr

    if re.search(r"(?<![^\S\n])[^\S\n]{200}", text):
        raise Unparsable  # the parser's time grows with the square of such a run
    parser = KeepsCase(allow_no_value=True, default_section="\0\0")
    try:
        parser.read_string(f"[{_NO_SECTION}]\n{text}")
    except (configparser.Error, AttributeError):  # the latter for a line indented below a bare word
        raise Unparsable from None
    lines = []
    for name in parser.sections():
        if name != _NO_SECTION:
            if not masker.keeps_key(name):
                continue
            lines.append(f"[{name}]\n")
        lines += [f"{key} = {value}\n" for key, value in masker.settings(parser.items(name))]
    return "".join(lines)


def mask_npmrc(text: str, masker: Masker) -> str:
    """npm reads each line alone, as KEY=VALUE. A credential is left out: npm would send a mask."""
    lines, after_secret = [], False
    for line in map(str.strip, text.split("\n")):
        setting, comment = _split_comment(line)
        if _is_npm_secret(comment.lstrip(";# \t")):
            masker.removed.append(comment)
        if not setting:
            continue
        key, equals, value = map(str.strip, setting.partition("="))
        is_name = re.fullmatch(r"[a-z]+(?:-[a-z]+)+|\[[\w .-]+\]", key)
        runs_on = not value.strip("=") and not is_name and (after_secret or not equals)
        kept = None if runs_on else _npm_setting(setting)
        after_secret = kept != setting
        if after_secret:
            masker.removed.append(value.strip("\"'") or key)
        if kept:
            lines.append(kept + "\n")
    return "".join(lines)


def _split_comment(line: str) -> tuple[str, str]:
    quoted = re.fullmatch(r"[^;#=]*+=\s*+(?:\"[^\"]*\"|'[^']*')", line)
    # npm would cut a URL's password at a `#` or `;`, but both halves are the password still.
    login = re.match(r"(?>[^;#]*?://)(?:[^\s/]*|[^\s/:]*+:(?!\d+/)\S*)@", line)
    after = login.end() if login else 0
    start = None if quoted else re.compile(r"(?<!\\)[;#]").search(line, after)
    return (line[: start.start()].strip(), line[start.start() :]) if start else (line, "")


def _is_npm_secret(comment: str) -> bool:
    if "=" in comment or not re.search(r"[\s/]", comment):
        return _npm_setting(comment) != comment
    return has_secret_shape(comment) or looks_random(re.sub(r"https?://\S+", "", comment))


def _npm_setting(setting: str) -> str | None:
    """The line without its credential. None if nothing else is in it."""
    key, _, value = map(str.strip, setting.partition("="))
    literal = re.sub(REFERENCE, "", value).strip("\"'")
    is_switch = re.fullmatch(f"{BOOLEAN}?", literal)
    if names_credential(key.rpartition(":")[2]) and not is_switch:
        return None
    if has_secret_shape(key) or looks_random(key):
        return None
    if "://" not in literal:
        return None if has_secret_shape(literal) else setting
    # Without the line, npm would ask the public registry for private packages.
    address = re.sub(r"://:?@", "://", literal)  # what references have left of a credential
    bare = without_url_credentials(address)
    if looks_random(bare) or has_secret_shape(bare):
        return f"{key}={mask_for(key, bare)}"
    return setting if bare == address else f"{key}={without_url_credentials(value)}"
