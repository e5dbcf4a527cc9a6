"""Who may use the page.

Any local program can connect, a sandbox with the host's network among them. A link is seen in the
terminal, in the browser's arguments and in its history, so the key in it works only once: the page
exchanges it for a token that is written nowhere else. The token is no cookie, since a browser would
send that to every port of this host, and so to any server that an agent starts.
"""

import hmac
import secrets

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_CONTENT_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _CONTENT_POLICY,
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
SIGN_IN = "/api/sign-in"


class Access:
    def __init__(self, port: int) -> None:
        self._hosts = (f"127.0.0.1:{port}", f"localhost:{port}")
        self._key: str | None = None
        self.token = secrets.token_urlsafe(32)

    def new_link(self) -> str:
        """An earlier link that has not been used stops working."""
        self._key = secrets.token_urlsafe(24)
        return f"http://{self._hosts[0]}/#key={self._key}"

    def _refusal(self, scope: Scope) -> tuple[int, str] | None:
        headers = Headers(scope=scope)
        host = headers.get("host")
        if host not in self._hosts:
            return 421, "This is not the page's address."
        if headers.get("origin", f"http://{host}") != f"http://{host}":
            return 403, "The request came from another site."
        if scope["method"] in ("GET", "HEAD"):
            return None  # the page's own files, which hold no data
        signs_in = scope["path"] == SIGN_IN
        wanted = self._key if signs_in else self.token
        given = headers.get("authorization", "").encode("latin-1")
        if not wanted or not hmac.compare_digest(given, f"Bearer {wanted}".encode()):
            return 401, "The link is wrong, or has been used."
        if signs_in:
            self._key = None
        return None

    def guard(self, app: ASGIApp) -> ASGIApp:
        async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
            async def with_headers(message: Message) -> None:
                if message["type"] == "http.response.start":
                    MutableHeaders(scope=message).update(_HEADERS)
                await send(message)

            refusal = self._refusal(scope)
            answer = JSONResponse({"error": refusal[1]}, refusal[0]) if refusal else app
            await answer(scope, receive, with_headers)

        return guarded
