"""What a control pipeline reports of itself."""

from typing import Literal

import msgspec


class ControlStatus(msgspec.Struct, kw_only=True):
    name: str
    mode: Literal["advise", "write"]
    target: float
    hold: str | None  # why it is not writing
    needs_resume: bool  # the hold lasts until an operator ends it
    reachable: bool | None
    reason: str | None  # why there is no advice, or why it falls short
    setpoints: dict[str, float] | None  # as advised
    present: dict[str, float | None]  # as read from the device
    departure: float | None  # analyser / commissioning model - 1
    writes: int  # of setpoints, since the start
