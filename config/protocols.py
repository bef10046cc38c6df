"""Which keys of a link, device or point belong to which protocols. One that would be ignored is refused."""

from collections.abc import Mapping

import msgspec

from config.base import Section
from config.devices import Device, Link, Point
from config.endpoint import WireProtocol
from config.errors import Key, key_error

MODBUS = "tcp", "rtu", "ascii"
POLLED = (*MODBUS, "text")
_NAMES = {"text": "text", "mqtt": "MQTT", "opcua": "OPC UA"}

_OWNERS: Mapping[type[Section], Mapping[str, tuple[str, ...]]] = {
    Link: {
        "gap_s echo connect_delay_s": POLLED,
        "tolerate": MODBUS,
        "reply_gap_s": ("text",),
        "username password_file password_credential": ("mqtt", "opcua"),
        "version client_id tls": ("mqtt",),
        "security server_cert_file cert_file key_file pki_dir": ("opcua",),
    },
    Device: {"enron": MODBUS, "browse_from": ("opcua",)},
    Point: {"address query field pattern": POLLED, "node": ("opcua",), "topic path time_path max_age_s": ("mqtt",)},
}
_DEFAULTS = {kind: {field.name: field.default for field in msgspec.structs.fields(kind)} for kind in _OWNERS}


def refuse_foreign_keys(section: Section, protocol: WireProtocol, key: Key) -> None:
    defaults = _DEFAULTS[type(section)]
    for names, protocols in _OWNERS[type(section)].items():
        for name in () if protocol in protocols else names.split():
            if getattr(section, name) != defaults[name]:
                raise key_error((*key, name), f"has no meaning on a link that speaks {_NAMES.get(protocol, 'Modbus')}")
