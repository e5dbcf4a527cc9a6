"""A remote evaluator: an OPA server's data API."""

import base64
import contextlib
import http.client
import json
import os
import re
import socket
import ssl
import threading
import time
from urllib.parse import quote, unquote, urlsplit

from policyfs.policy.documents import read_text
from policyfs.policy.levels import PolicyError
from policyfs.policy.waiting import wait_for

DEFAULT_POLICY_PATH = "mcp/filesystem"
TIMEOUT_SECONDS = 5
_MAX_ANSWER_BYTES = 1 << 20
_MAX_IDLE_CONNECTIONS = 8


class RemoteEvaluator:
    stable = False

    def __init__(self, url: str, policy_path: str, token_file: str | None) -> None:
        try:
            parts = urlsplit(url)
            self._address = (parts.hostname or "", parts.port)
        except ValueError as error:
            raise PolicyError(f"the url is not valid: {error}") from None
        if not parts.hostname:
            raise PolicyError("the url names no host")
        self.name = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
        self.identity = self.name
        self.files: list[str] = []
        self._secure = parts.scheme == "https"
        self._target = (
            f"{parts.path.rstrip('/')}/v1/data/{quote(os.fsencode(policy_path.strip('/')))}"
        )
        self._headers = {"Content-Type": "application/json"}
        self.token_files = [] if token_file is None else [os.path.abspath(token_file)]
        if token_file is not None:
            if parts.username:
                raise PolicyError("give 'token_file' or a login in the url, not both")
            self._headers["Authorization"] = f"Bearer {_read_token(token_file)}"
        elif parts.username:
            login = unquote(f"{parts.username}:{parts.password or ''}").encode()
            self._headers["Authorization"] = f"Basic {base64.b64encode(login).decode()}"
        self._idle: list[http.client.HTTPConnection] = []
        self._timed_out_at = 0.0

    def allows(self, document: str) -> bool:
        queued_at = time.monotonic()
        answer = wait_for((self, document), lambda: self._ask(document, queued_at))
        if isinstance(answer, str):
            raise RuntimeError(answer)
        return answer

    def describe(self, error: Exception) -> str:
        return f"{self.name}: {error}"

    def _ask(self, document: str, queued_at: float) -> bool | str:
        """The server's answer, or what went wrong."""
        late = f"no answer within {TIMEOUT_SECONDS} s"
        if self._timed_out_at - queued_at > TIMEOUT_SECONDS / 2:
            return late  # queued behind one that timed out: a listing must not wait 5 s a file
        deadline = time.monotonic() + TIMEOUT_SECONDS
        try:
            result = json.loads(self._post(f'{{"input":{document}}}'.encode(), deadline))
            return result.get("result", {}).get("allow") is True
        except (
            OSError,
            http.client.HTTPException,
            ValueError,
            AttributeError,
            RecursionError,
        ) as e:
            if time.monotonic() < deadline:
                # These errors quote the server, which may be echoing the token.
                quoted = "" if isinstance(e, http.client.HTTPException) else f": {str(e)[:100]}"
                return f"no usable answer ({type(e).__name__}{quoted})"
            self._timed_out_at = time.monotonic()
            return late

    def _post(self, body: bytes, deadline: float) -> bytes:
        # The server may have closed an idle connection; then a new one is due.
        with contextlib.suppress(IndexError, ConnectionError, ssl.SSLError):
            return self._exchange(self._idle.pop(), body, deadline)
        if time.monotonic() >= deadline:
            raise TimeoutError
        kind = http.client.HTTPSConnection if self._secure else http.client.HTTPConnection
        return self._exchange(kind(*self._address, timeout=TIMEOUT_SECONDS), body, deadline)

    def _exchange(self, link: http.client.HTTPConnection, body: bytes, deadline: float) -> bytes:
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(link.close)
            if link.sock is None:
                link.connect()
            # A socket timeout restarts with each byte, so it alone would not bound the answer.
            alarm = threading.Timer(deadline - time.monotonic(), _hang_up, [link.sock])
            alarm.start()
            try:
                link.request("POST", self._target, body, self._headers)
                response = link.getresponse()
                answer = response.read(_MAX_ANSWER_BYTES)
            finally:
                alarm.cancel()
            if response.status != 200:
                raise ValueError(f"HTTP status {response.status}")
            if response.isclosed() and len(self._idle) < _MAX_IDLE_CONNECTIONS:
                on_failure.pop_all()
                self._idle.append(link)
            return answer


def _read_token(path: str) -> str:
    token = read_text(path).strip()
    if not re.fullmatch("[!-~]+", token):
        raise PolicyError(f"{path}: must hold the token alone, in ASCII and on one line")
    return token


def _hang_up(connection: socket.socket) -> None:
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
