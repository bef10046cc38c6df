"""Opening a session as securely as the link asks, and putting its failures in a plant's words."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from urllib.parse import urlsplit

from asyncua import Client, ua
from asyncua.crypto import security_policies, uacrypto

from config.devices import Link
from drivers.errors import LinkError
from drivers.opcua.certificates import client_identity, require_trust

MIN_REQUEST_TIMEOUT_S = 5.0  # a PLC takes seconds over a handshake
SESSION_TIMEOUT_S = 30  # after which a server frees the session of a client that has vanished
CLOSE_S = 1.0
LARGEST_MESSAGE = 1 << 24
# The best first. The two older ones rest on SHA-1, and the standard has withdrawn them.
POLICIES = (
    security_policies.SecurityPolicyAes256Sha256RsaPss,
    security_policies.SecurityPolicyBasic256Sha256,
    security_policies.SecurityPolicyAes128Sha256RsaOaep,
)
_LOGIN_REFUSALS = ("BadUserAccessDenied", "BadIdentityToken")

# It logs a traceback for each failed attempt. The device's status tells of an outage once.
logging.getLogger("asyncua").setLevel(logging.CRITICAL + 1)


@asynccontextmanager
async def session(name: str, link: Link, password: str | None) -> AsyncIterator[Client]:
    """What the server or the network does wrong, also inside the block, is raised as LinkError."""
    timeout_s = max(link.timeout_s, MIN_REQUEST_TIMEOUT_S)
    client = Client(
        urlsplit(link.url)._replace(netloc=str(link.endpoint.carrier)).geturl(), timeout_s, watchdog_intervall=timeout_s
    )
    client.name = client.description = "prognosd"
    client.application_uri = client.product_uri = "urn:prognosd"
    client.session_timeout, client.max_messagesize = 1000 * SESSION_TIMEOUT_S, LARGEST_MESSAGE
    if link.username:
        client.set_user(link.username)
        client.set_password(password or "")
    advice = ""
    try:
        endpoints = await client.connect_and_get_server_endpoints()
        if link.security != "none":
            advice = await _secure(client, name, link, endpoints)
        elif not any(each.SecurityMode == ua.MessageSecurityMode.None_ for each in endpoints):
            raise LinkError('the server takes only secured connections: leave out security = "none"')
        await client.connect()
        advice = ""
        yield client
    except LinkError:
        raise
    except Exception as error:  # asyncua meets bad bytes with errors of any kind
        cause = _cause(error)
        if cause.startswith(_LOGIN_REFUSALS):
            advice = ". Check username and password_file"
        raise LinkError(f"no session with {link.endpoint.carrier}: {cause}{advice}") from None
    finally:
        with suppress(Exception):
            await asyncio.wait_for(client.disconnect(), CLOSE_S)
        client.disconnect_socket()


async def node_id(client: Client, text: str) -> ua.NodeId:
    """Raises ValueError where the server has no such namespace."""
    if not text.startswith("nsu="):
        return ua.NodeId.from_string(text)
    uri, _, identifier = text.removeprefix("nsu=").partition(";")
    if uri not in (namespaces := await client.get_namespace_array()):
        raise ValueError(f"the server has no namespace {uri}")
    return ua.NodeId.from_string(f"ns={namespaces.index(uri)};{identifier}")


def raw_number(value: ua.DataValue) -> float | str:
    """The number, or the reason why there is none. An uncertain value is none."""
    if value.StatusCode is not None and value.StatusCode.value >> 30:
        return status_text(value.StatusCode)
    held = value.Value.Value if value.Value else None
    if isinstance(held, int | float):
        return held + 0  # a flag becomes 0 or 1
    if value.Value is None or held is None:
        return "the node has no value"
    return (
        f"the node holds {'an array' if isinstance(held, list) else f'a {value.Value.VariantType.name}'}, not a number"
    )


def status_text(status: ua.StatusCode) -> str:
    return f"the server's status is {ua.StatusCode(ua.UInt32(status.value & 0xFFFF0000)).name}"


async def _secure(client: Client, name: str, link: Link, endpoints: list[ua.EndpointDescription]) -> str:
    """Returns what to try if the server then refuses us."""
    mode = ua.MessageSecurityMode.SignAndEncrypt
    offered = {each.SecurityPolicyUri: each.ServerCertificate for each in endpoints if each.SecurityMode == mode}
    policy = next((policy for policy in POLICIES if offered.get(policy.URI)), None)
    if policy is None:
        raise LinkError(
            "the server offers no signed and encrypted endpoint with Basic256Sha256 or newer: "
            'turn one on, or set security = "none"'
        )
    identity = client_identity(link)
    try:
        server = uacrypto.x509_from_der(offered[policy.URI])
    except ValueError:
        raise LinkError("the server's certificate cannot be read") from None
    require_trust(name, link, server)
    client.application_uri = identity.uri
    await client.set_security(policy, identity.certificate, identity.key, None, uacrypto.der_from_x509(server), mode)
    return f". The server may have yet to trust our certificate, {identity.path}"


def _cause(error: Exception) -> str:
    if isinstance(error, ua.UaStatusCodeError):
        return str(ua.StatusCode(error.code).name)
    if isinstance(error, TimeoutError):
        return "it does not answer"
    if isinstance(error, OSError) and error.errno and error.errno > 0:
        return os.strerror(error.errno)
    if isinstance(error, OSError | ua.UaError):
        return str(error)
    return f"its answer was not the expected one ({type(error).__name__})"
