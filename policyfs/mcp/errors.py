"""What a model reads when a call fails. The words depend only on the call and the mount's answer,
so a hidden path reads like a missing one."""

import errno
import unicodedata

from policyfs.client import Refused

_DAEMON_GONE = (errno.ENOTCONN, errno.ECONNABORTED)
_NOT_REGULAR = (errno.ESPIPE, errno.ENXIO)
READONLY = "Access denied - this server is read-only"


class ToolError(Exception):
    """Its message is the call's result."""


class Truncated(Exception):
    """A limit ended a walk early. What was found until then is still worth returning."""

    def note(self) -> str:
        return f"[truncated: {self}]"


def is_invisible(character: str) -> bool:
    """Controls, bidi and zero-width marks, and bytes that are not UTF-8."""
    return unicodedata.category(character) in ("Cc", "Cf", "Cs")


def shown(name: str) -> str:
    """A name that cannot pass for another one, or for a second line of the result."""
    if name.isprintable():
        return name
    escaped = (
        ascii(each)[1:-1] if is_invisible(each) or each in "\u2028\u2029" else each for each in name
    )
    return "".join(escaped)


def daemon_is_gone(error: OSError) -> bool:
    return error.errno in _DAEMON_GONE


def describe(error: OSError, action: str, paths: tuple[str, ...]) -> str:
    """System errors have Node's form, which clients of the reference server know."""
    if daemon_is_gone(error):
        return "The policyfs daemon has stopped, so no file can be reached. Restart the server."
    subject = " -> ".join(paths)
    if isinstance(error, Refused):
        return _refusal(error, paths[0], subject)
    if error.errno in _NOT_REGULAR:
        return f"Not a regular file: {paths[0]}"
    code, words = errno.errorcode.get(error.errno or 0, "EIO"), error.strerror or str(error)
    quoted = " -> ".join(f"'{path}'" for path in paths)
    return f"{code}: {words[:1].lower()}{words[1:]}, {action} {quoted}"


def _refusal(refused: Refused, path: str, subject: str) -> str:
    match refused.cause:
        case "chain":
            return f"fs.{refused.operation} denied by policy: {path} is not allowed"
        case "readonly":
            return READONLY
        case "root":
            return f"Access denied - an allowed directory cannot be moved or deleted: {subject}"
        case "name":
            return f"Access denied - that name is reserved or misleading here: {subject}"
    return f"Access denied - a security level forbids {refused.operation}: {subject}"
