"""How historians say whether a value can be believed, and how they write a state."""

import re
from collections.abc import Mapping

_GOOD_WORD = re.compile(r"(?:\w+ ?[(\[])?good|gut$|ok$|true$|valid$|yes$|$", re.IGNORECASE)
_WONDERWARE_INITIAL = 133
_STATE_WORDS = {
    1.0: "on run running started true yes active open enabled ein an läuft",
    0.0: "off stop stopped false no inactive closed disabled standby idle trip tripped notrunning aus",
}
_STATES = {word: value for value, words in _STATE_WORDS.items() for word in words.split()}


def state_value(cell: str) -> float | None:
    """1 or 0 for a word such as Running or OFF."""
    return _STATES.get(cell.replace(" ", "").casefold())


def good_codes(counts: Mapping[str, int]) -> set[str]:
    """Those of a quality column's codes that mean good. Uncertain counts as bad.

    Zero is good in OPC UA, PI and Wonderware. It is bad in OPC Classic, where 192 is good, and beside a flag that is
    mostly 1 or 100. So the other codes of the column decide.
    """
    numbers = {code: number for code in counts if (number := _number(code)) is not None}
    good = {code for code in counts if code not in numbers and _GOOD_WORD.match(code.strip())}
    classic = {code for code, number in numbers.items() if 128 <= number <= 255}
    commonest = numbers[max(numbers, key=counts.__getitem__)] if numbers else 0
    if commonest in (1, 100):
        return good | {code for code in numbers if numbers[code] == commonest}
    if any(numbers[code] != _WONDERWARE_INITIAL for code in classic):
        return good | classic
    # An OPC UA status in hexadecimal is good while its two highest bits are clear.
    statuses = {code for code in numbers if re.fullmatch(r"0x[0-3]\w{7}", code.strip(), re.IGNORECASE)}
    return good | classic | statuses | {code for code in numbers if not numbers[code]}


def _number(code: str) -> int | None:
    if match := re.fullmatch(r"(0x[\da-f]{1,8})|(-?\d{1,10})(?:[.,]0*)?", code.strip(), re.IGNORECASE):
        return int(match[1], 16) if match[1] else int(match[2])
    return None
