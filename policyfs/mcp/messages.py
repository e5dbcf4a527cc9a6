"""Messages that are refused before the SDK sees them, as JSON-RPC errors."""

import json

from mcp_types import INVALID_REQUEST, PARSE_ERROR

from policyfs.mcp import limits


def _error(code: int, message: str) -> str:
    return json.dumps({"jsonrpc": "2.0", "id": None, "error": {"code": code, "message": message}})


_OVER = "The request is over the limit of"
TOO_LONG = _error(INVALID_REQUEST, f"{_OVER} {limits.MESSAGE_BYTES // limits.MIB} MiB")
TOO_MANY_VALUES = _error(INVALID_REQUEST, f"{_OVER} {limits.MESSAGE_VALUES} JSON values")


def has_too_many_values(message: bytes | bytearray) -> bool:
    """Counted without parsing, which takes a hundred times the size of a value such as `{}`."""
    if len(message) <= limits.MESSAGE_VALUES:
        return False
    unescaped = message.replace(b"\\\\", b"").replace(b'\\"', b"")
    if unescaped.count(b'"') > 4 * limits.MESSAGE_VALUES:  # a value and its key
        return True
    outside_strings = b"".join(unescaped.split(b'"')[::2])
    return sum(map(outside_strings.count, b",[{")) > limits.MESSAGE_VALUES


def refusal(line: bytes) -> str | None:
    """For stdio, where the SDK answers only what it can recognise as a request."""
    if len(line) > limits.MESSAGE_BYTES:
        return TOO_LONG
    if has_too_many_values(line):
        return TOO_MANY_VALUES
    try:
        message = json.loads(line)
    except json.JSONDecodeError:
        return _error(PARSE_ERROR, "Parse error")
    except (ValueError, RecursionError):
        return None  # the SDK refuses it too, and looks for its id
    if not isinstance(message, dict) or not message.keys() & {"id", "method"}:
        return _error(INVALID_REQUEST, "Invalid request")
    return None
