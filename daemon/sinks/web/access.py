"""Who may read, and who may act."""

import hmac
import ipaddress
from urllib.parse import urlsplit

from aiohttp import web

from config.service import Http


class Refusal(Exception):
    """A command that is turned away before it is looked at."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Access:
    def __init__(self, http: Http, token: str | None) -> None:
        self._token, self.has_actions = token, token is not None
        self._names = {name.lower() for name in http.names}
        self._own_names = {"localhost", http.host.lower(), *self._names}
        self.is_loopback_only = True

    def check_host(self, request: web.Request) -> None:
        """Otherwise a web site could point its own name at 127.0.0.1, and read the page through a local browser."""
        name = _host_in(f"//{request.host}")
        if self.is_loopback_only and name not in self._own_names and not is_loopback(name):
            raise web.HTTPMisdirectedRequest(
                text="This server does not answer to that name. See `names` under [http].\n"
            )

    def sender(self, request: web.Request) -> str:
        """Who sent a command, for the record. Raises Refusal unless they may."""
        if self._token is None:
            raise Refusal(403, "actions are off: set token_file under [http] to turn them on")
        if not self._is_own_page(request):
            raise Refusal(403, "another site's page may not send commands. Behind a proxy, see `names` under [http]")
        scheme, _, given = request.headers.get("Authorization", "").partition(" ")
        is_right = hmac.compare_digest(given.strip().encode(errors="replace"), self._token.encode())
        if not (is_right and scheme.lower() == "bearer"):
            raise Refusal(401, "the token is wrong" if given else "send the token as `Authorization: Bearer TOKEN`")
        behind = _address(request.headers.get("X-Forwarded-For", "").rpartition(",")[2].strip())
        return f"{request.remote}, on behalf of {behind}" if behind else f"{request.remote}"

    def _is_own_page(self, request: web.Request) -> bool:
        """A script sends neither header. A browser sends the first only over HTTPS and to loopback."""
        if site := request.headers.get("Sec-Fetch-Site"):
            return site == "same-origin"
        if (origin := request.headers.get("Origin")) is None:
            return True
        hosts = request.host, request.headers.get("X-Forwarded-Host")
        return origin.partition("://")[2] in hosts or _host_in(origin) in self._names


def is_loopback(name: str) -> bool:
    return bool((address := _address(name)) and address.is_loopback)


def _address(text: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(text.partition("%")[0])
    except ValueError:
        return None


def _host_in(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""
