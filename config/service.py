"""Sections for the daemon's own connections and storage."""

import re
from typing import Annotated, Literal

from msgspec import Meta

from config.base import FilePath, Name, Port, Positive, Section
from config.sparkplug import Sparkplug


class Tls(Section, frozen=True, kw_only=True):
    """The broker's certificate and name are always verified: against `ca_file`, or else the system's authorities."""

    ca_file: FilePath | None = None
    cert_file: FilePath | None = None
    key_file: FilePath | None = None
    alpn: Annotated[str, Meta(pattern=r"^[!-~]{1,255}$(?!\n)")] | None = None

    def __post_init__(self) -> None:
        if self.key_file and not self.cert_file:
            raise ValueError("key_file needs cert_file")


class BrokerAccess(Section, frozen=True, kw_only=True):
    """How to reach an MQTT broker."""

    host: Annotated[str, Meta(min_length=1)] = "127.0.0.1"
    port: Port | None = None
    version: Literal["5", "3.1.1"] = "5"
    client_id: Annotated[str, Meta(min_length=1, max_length=256)] | None = None
    websocket_path: str | None = None
    username: str | None = None
    password_file: FilePath | None = None
    password_credential: Name | None = None
    tls: Tls | None = None
    keepalive_s: Annotated[int, Meta(ge=2, le=3600)] = 15
    # A broker states these two itself on MQTT 5, and cannot on 3.1.1.
    qos: Literal[0, 1] = 1
    retain: bool = True

    def __post_init__(self) -> None:
        if "/" in self.host or self.host.count(":") == 1:
            raise ValueError("host: must be a bare name or address; the port goes in `port`")
        if self.websocket_path is not None and not re.fullmatch(r"/[!-~]*", self.websocket_path):
            raise ValueError('websocket_path: must start with a slash and hold no blank, such as "/mqtt"')
        if self.password_file and self.password_credential:
            raise ValueError("set password_file or password_credential, not both")
        if (self.password_file or self.password_credential) and not self.username:
            raise ValueError("a password needs a username")

    @property
    def broker_port(self) -> int:
        plain, secure = (80, 443) if self.websocket_path else (1883, 8883)
        return self.port or (secure if self.tls else plain)


class Mqtt(BrokerAccess, frozen=True, kw_only=True):
    enabled: bool = True
    commands: bool = False
    home_assistant: bool = False
    sparkplug: Sparkplug | None = None

    def client_id_at(self, site: str) -> str:
        return self.client_id or f"prognosd-{site}"


class Http(Section, frozen=True, kw_only=True):
    host: Annotated[str, Meta(min_length=1)] = "127.0.0.1"
    port: Port = 9180
    token_file: FilePath | None = None
    # Those by which browsers reach it through a reverse proxy.
    names: tuple[Annotated[str, Meta(pattern=r"^[A-Za-z0-9._-]+$(?!\n)")], ...] = ()


class Storage(Section, frozen=True, kw_only=True):
    outbox_mb: Annotated[float, Meta(ge=0.1, le=100_000)] = 256.0
    history_days: Positive = 90.0
    library_mb: Positive = 64.0
