"""Replies that break the standard: how to tell which rule a device breaks, and ids that survive a careless one."""

import struct
from collections.abc import Container

from drivers.modbus.requests import EXCEPTION_FLAG, ModbusRequest

ANONYMOUS_UNITS = (0, 255)
WRONG_LENGTH = "a reply of another length than its header says"
HEAD_BYTES = 12  # of a reply, that `diagnose` needs

# The two bytes come from different halves, and are four apart from those of any other id. So an id that is swapped or
# one off is still nearer to itself than to any other. No byte is 0, so padding before one never looks like a header.
_SPACED = [high << 8 | low for high in range(2, 128, 4) for low in range(130, 256, 4)]
_STRIDE = 397  # far and odd, so that neighbours in time are not neighbours in value


def spaced_id(count: int) -> int:
    return _SPACED[count * _STRIDE % len(_SPACED)]


def intended_id(heard: int) -> int:
    """The spaced id that was swapped or put one off. 0, which is no id at all, if there is none."""
    high, low = sorted(divmod(heard, 256))
    if high >= 128 or low < 128 or not (high % 4 and low % 4):
        return 0
    return (high & ~3 | 2) << 8 | low & ~3 | 2


def diagnose(request: ModbusRequest, heard: bytes, transaction: int | None, tolerated: Container[str]) -> str:
    """What is wrong with the first bytes that came after a request, if they look like its reply; or else nothing.

    `transaction` is None on a line that has none.
    """
    header = 0 if transaction is None else 6
    for head in (heard, heard[1:]):  # the padding of the last reply may come first
        if len(head) < header + 3 or head[header + 1] & ~EXCEPTION_FLAG != request.shape[1]:
            continue
        unit, function, count = head[header : header + 3]
        is_data = request.shape[1] <= 4 and not function & EXCEPTION_FLAG
        found = []
        if unit != request.message[0] and unit in ANONYMOUS_UNITS and "unit-id" not in tolerated:
            found.append(f"a reply with unit id {unit}")
        if is_data and count == 2 * request.shape[2]:
            found.append("a reply with four bytes for each address, twice the length")
        if header:
            number, protocol, length = struct.unpack_from(">HHH", head)
            if protocol:
                continue
            if number not in (0, transaction) and "transaction-id" not in tolerated:
                found.append("a reply with another transaction id")
            size = 3 + count if is_data else 3 if function & EXCEPTION_FLAG else 6
            if length != size and "length" not in tolerated:
                found.append(WRONG_LENGTH)
        return ", ".join(found)
    return ""
