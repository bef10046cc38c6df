"""Settings that are allowed but are probably not what was meant."""

import re
from collections.abc import Iterator
from pathlib import Path

from config.devices import Device, Link, locate_reference
from config.endpoint import SerialLine
from config.schema import Config


def cautions(config: Config) -> Iterator[str]:
    """Each starts with its key."""
    used = {device.link for device in config.devices.values()}
    for name, link in config.links.items():
        if name not in used:
            yield f"links.{name}: no device uses it"
        yield from link_cautions(name, link)
    for name, device in config.devices.items():
        yield from device_cautions(name, device)
    for name, cell in config.batteries.items():
        if cell.voltage and cell.voltage == cell.current:
            yield f"batteries.{name}.current: {cell.current} is the voltage's point too"
    keys = {path: f"batteries.{name}.reference" for name, cell in config.batteries.items() for path in cell.reference}
    for path, key in keys.items():
        if not _exists(path):
            yield f"{key}: cannot find {path}"


def link_cautions(name: str, link: Link) -> Iterator[str]:
    line = link.endpoint.carrier
    if isinstance(line, SerialLine) and re.fullmatch(r"/dev/tty(USB|ACM)\d+", line.path):
        yield f"links.{name}.url: {line.path} can change when an adapter reconnects; use its name in /dev/serial/by-id/"
    if link.security == "none" and link.username:
        yield f'links.{name}.security: with "none", anyone on the network may be able to read the password'
    if link.endpoint.protocol != "tcp" and (idle := sorted(set(link.tolerate) - {"unit-id"})):
        yield f"links.{name}.tolerate: {idle[0]} concerns the header of Modbus TCP, and changes nothing on this link"


def device_cautions(name: str, device: Device) -> Iterator[str]:
    """Only the first point is named, as a whole map tends to share the mistake."""
    for point_name, point in device.points.items():
        place = locate_reference(point.address) if point.address and point.reference is None else None
        if place and place[0] in ("input", "holding"):
            yield (
                f"devices.{name}.points.{point_name}: address {point.address} is sent as it is. If the manual counts "
                f"from 30001 or 40001, write reference = {point.address}, which is {place[0]} address {place[1]}"
            )
            return


def _exists(path: str) -> bool:
    try:
        return Path(path).exists()
    except OSError:
        return False
