"""Sections for the daemon's own connections and storage."""

from typing import Annotated, Literal

from msgspec import Meta

from config.base import FilePath, Name, Port, Positive, Section


class Tls(Section, frozen=True, kw_only=True):
    """The broker's certificate and name are always verified: against `ca_file`, or else the system's authorities."""

    ca_file: FilePath | None = None
    cert_file: FilePath | None = None
    key_file: FilePath | None = None

    def __post_init__(self) -> None:
        if self.key_file and not self.cert_file:
            raise ValueError("key_file needs cert_file")


class Mqtt(Section, frozen=True, kw_only=True):
    enabled: bool = True
    host: Annotated[str, Meta(min_length=1)] = "127.0.0.1"
    port: Port | None = None
    version: Literal["5", "3.1.1"] = "5"
    username: str | None = None
    password_file: FilePath | None = None
    password_credential: Name | None = None
    tls: Tls | None = None
    keepalive_s: Annotated[int, Meta(ge=2, le=3600)] = 15
    commands: bool = False
    home_assistant: bool = False

    def __post_init__(self) -> None:
        if "/" in self.host or self.host.count(":") == 1:
            raise ValueError("host: must be a bare name or address; the port goes in `port`")
        if self.password_file and self.password_credential:
            raise ValueError("set password_file or password_credential, not both")
        if (self.password_file or self.password_credential) and not self.username:
            raise ValueError("a password needs a username")

    @property
    def broker_port(self) -> int:
        return self.port or (8883 if self.tls else 1883)


class Http(Section, frozen=True, kw_only=True):
    host: Annotated[str, Meta(min_length=1)] = "127.0.0.1"
    port: Port = 9180


class Storage(Section, frozen=True, kw_only=True):
    outbox_mb: Annotated[float, Meta(ge=0.1, le=100_000)] = 256.0
    history_days: Positive = 90.0
    library_mb: Positive = 64.0
