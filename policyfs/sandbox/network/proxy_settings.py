"""The variables that name a proxy: the caller's, and those that point the command at ours."""

import contextlib
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

_NAMES = ("http_proxy", "https_proxy", "all_proxy")
_DEFAULT_PORTS = {"http": 80, "https": 443}
_SOCKS_PORT = 1080


class NamedProxy(NamedTuple):
    scheme: str
    host: str
    port: int
    login: str | None  # USER:PASSWORD


def named_proxies(variables: Mapping[str, str]) -> dict[str, NamedProxy]:
    """By variable. Programs differ in which letter case they prefer, so both count."""
    found = {}
    for name in (*_NAMES, *map(str.upper, _NAMES)):
        text = variables.get(name, "").strip()
        with contextlib.suppress(ValueError):
            url = urlsplit(text if "://" in text else f"http://{text}")
            if url.hostname:
                port = url.port or _DEFAULT_PORTS.get(url.scheme, _SOCKS_PORT)
                login = url.username and unquote(f"{url.username}:{url.password or ''}")
                found[name] = NamedProxy(url.scheme, url.hostname, port, login)
    return found


def pointing_at(url: str) -> dict[str, str]:
    settings = dict.fromkeys(_NAMES, url)
    settings["no_proxy"] = "localhost,127.0.0.1,::1"
    upper = {name.upper(): value for name, value in settings.items()}
    return settings | upper | {"NODE_USE_ENV_PROXY": "1"}
