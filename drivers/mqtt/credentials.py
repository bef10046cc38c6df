"""The password and the TLS context for a broker."""

import os
import ssl
from pathlib import Path

from config.devices import Link
from config.errors import ConfigError
from config.service import BrokerAccess, Tls


class Credentials:
    """What the config's files hold. They are read up front, so that a missing one is an error at start."""

    def __init__(self, settings: BrokerAccess, table: str = "mqtt") -> None:
        """`table` is where the settings stand in the config, for the messages."""
        self.password = read_password(settings, table)
        self.tls = _tls_context(settings.tls, table) if settings.tls else None


def read_password(settings: BrokerAccess | Link, table: str) -> str | None:
    if settings.password_credential:
        folder = os.environ.get("CREDENTIALS_DIRECTORY")
        if not folder:
            raise ConfigError(
                f"{table}.password_credential: systemd passed no credentials; add LoadCredential= to the unit"
            )
        key, path = "password_credential", Path(folder, settings.password_credential)
    elif settings.password_file:
        key, path = "password_file", Path(settings.password_file)
    else:
        return None
    try:
        return path.read_text("utf-8").rstrip("\r\n")
    except OSError as error:
        raise ConfigError(f"{table}.{key}: cannot read the password from {path}: {error.strerror}") from None
    except UnicodeError:
        raise ConfigError(f"{table}.{key}: the password in {path} is not UTF-8 text") from None


def _tls_context(tls: Tls, table: str) -> ssl.SSLContext:
    key, path = "ca_file", tls.ca_file
    try:
        context = ssl.create_default_context(cafile=tls.ca_file)
        if tls.cert_file:
            key, path = "cert_file", f"{tls.cert_file} with its key"
            context.load_cert_chain(tls.cert_file, tls.key_file, password="")
    except OSError as error:
        raise ConfigError(f"{table}.tls.{key}: cannot load {path}: {error.strerror or error}") from error
    # From Python 3.13 this flag demands extensions that a plant's own authority seldom has, such as key usage.
    # The chain, the dates and the host name are verified without it.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if tls.alpn:
        context.set_alpn_protocols([tls.alpn])
    return context
