"""The sink that serves the console, the JSON API and the metrics."""

import asyncio
from pathlib import Path
from pkgutil import resolve_name

from config.errors import ConfigError
from config.schema import Config
from config.service import Http
from daemon.core.sink import Sink


class WebSink(Sink):
    section = Http

    def configure(self, settings: Http, config: Config) -> object:
        """A reload takes up a changed token."""
        self._token = _read_token(Path(settings.token_file)) if settings.token_file else None
        return super().configure(settings, config), self._token

    async def run(self) -> None:
        # aiohttp is slow to import, and polling must not wait for that.
        serve = await asyncio.to_thread(resolve_name, "daemon.sinks.web.server:serve")
        await serve(self.settings, self.config, self._token, self.ports)


def _read_token(path: Path) -> str:
    try:
        token = path.read_text("utf-8-sig", "replace").strip()
    except OSError as error:
        raise ConfigError(f"http.token_file: cannot read {path}: {error.strerror}") from None
    if not (0 < len(token) <= 1024 and token.isascii() and token.isprintable()):
        raise ConfigError(f"http.token_file: {path} must hold one line of ASCII, as `openssl rand -hex 16` makes")
    return token
