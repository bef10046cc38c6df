"""Our own certificate, and which servers' we trust. Problems are raised as LinkError."""

import os
import socket
import threading
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from asyncua.crypto.cert_gen import dump_private_key_as_pem, generate_private_key
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from config.devices import Link
from drivers.errors import LinkError

DER = serialization.Encoding.DER
# Fixed dates, as neither a Raspberry Pi's clock nor a PLC's need be right, and nobody is there to renew it.
VALID_FROM, VALID_UNTIL = datetime(2000, 1, 1, tzinfo=UTC), datetime(2049, 12, 31, tzinfo=UTC)

_making = threading.Lock()  # links share the files, and each has a thread


class ClientIdentity(NamedTuple):
    certificate: bytes  # both in DER
    key: bytes
    uri: str
    path: Path


def client_identity(link: Link) -> ClientIdentity:
    """From `cert_file` and `key_file`, or else the pair in `pki_dir`, which is made on first use."""
    folder = Path(link.pki_dir or "")
    path, key_path = Path(link.cert_file or folder / "client.der"), Path(link.key_file or folder / "client.key")
    with _making:
        if not link.cert_file and not path.exists():
            _make_identity(path, key_path)
    certificate = _read_certificate(path)
    try:
        data = key_path.read_bytes()
        load = serialization.load_pem_private_key if b"-----BEGIN" in data else serialization.load_der_private_key
        key = load(data, None)
    except (OSError, ValueError, TypeError) as error:
        raise LinkError(f"cannot use the key {key_path}: {_cause(error, 'a private key without a password')}") from None
    if key.public_key() != certificate.public_key():
        raise LinkError(f"{key_path} is not the key of {path}")
    names = (each.value for each in certificate.extensions if isinstance(each.value, x509.SubjectAlternativeName))
    uris = [uri for each in names for uri in each.get_values_for_type(x509.UniformResourceIdentifier)]
    if not uris:
        raise LinkError(f"{path} is no OPC UA certificate: its subjectAltName has no URI")
    key_der = key.private_bytes(DER, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return ClientIdentity(certificate.public_bytes(DER), key_der, uris[0], path)


def require_trust(name: str, link: Link, offered: x509.Certificate) -> None:
    """Only the very certificate counts. An unknown one is put where the user can look at it and move it."""
    folder, thumbprint = Path(link.pki_dir or ""), offered.fingerprint(hashes.SHA1()).hex().upper()
    if link.server_cert_file:
        if offered == _read_certificate(Path(link.server_cert_file)):
            return
        raise LinkError(f"the server's certificate, with thumbprint {thumbprint}, is not the one in server_cert_file")
    trusted, rejected = folder / "trusted", folder / "rejected" / f"{name}.der"
    for path in trusted.glob("*"):
        try:
            if offered == _read_certificate(path):
                return
        except LinkError:
            continue  # a stray file must not cut off the servers that are trusted
    _save(rejected, offered.public_bytes(DER), 0o644, beside=trusted)
    raise LinkError(
        f"the server's certificate is not trusted. If the server shows the thumbprint {thumbprint}, "
        f"move {rejected} into {trusted}/"
    )


def _read_certificate(path: Path) -> x509.Certificate:
    try:
        data = path.read_bytes()
        return (x509.load_pem_x509_certificate if b"-----BEGIN" in data else x509.load_der_x509_certificate)(data)
    except (OSError, ValueError) as error:
        raise LinkError(f"cannot use the certificate {path}: {_cause(error, 'PEM or DER')}") from None


def _make_identity(path: Path, key_path: Path) -> None:
    key, host = generate_private_key(), socket.gethostname()
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, f"prognosd@{host}"[:64])])
    names = [x509.UniformResourceIdentifier(f"urn:{host}:prognosd"), x509.DNSName(host)]
    uses = {"digital_signature", "content_commitment", "key_encipherment", "data_encipherment", "key_cert_sign"}
    unused = {"key_agreement", "crl_sign", "encipher_only", "decipher_only"}
    certificate = (
        x509.CertificateBuilder(subject, subject, key.public_key(), x509.random_serial_number())
        .not_valid_before(VALID_FROM)
        .not_valid_after(VALID_UNTIL)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.KeyUsage(**{use: use in uses for use in uses | unused}), critical=True)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH]), critical=False)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(key.public_key()), critical=False)
        .sign(key, hashes.SHA256())
    )
    _save(key_path, dump_private_key_as_pem(key), 0o600)
    _save(path, certificate.public_bytes(DER), 0o644)


def _save(path: Path, data: bytes, mode: int, beside: Path | None = None) -> None:
    """Whole or not at all, and not again at each retry. `beside` is another folder to make."""
    try:
        for folder in filter(None, (path.parent, beside)):
            folder.mkdir(parents=True, exist_ok=True)
        if not path.exists() or path.read_bytes() != data:
            draft = path.with_suffix(".new")
            draft.unlink(missing_ok=True)
            with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
    except OSError as error:
        raise LinkError(f"cannot write {path}: {error.strerror}") from None


def _cause(error: Exception, wanted: str) -> str:
    return str(error.strerror) if isinstance(error, OSError) else f"it is not {wanted}"
