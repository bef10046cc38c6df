"""Whether the discharge at the end of a recording that is still being written is over."""

import math

import numpy as np

from models.arrays import Floats
from models.cycles.accounting import AT, measurements_of
from models.cycles.screening import DischargeColumns

RECENT_CYCLES = 5
# With no cutoff and no earlier cycle, a discharge that lost this share of its voltage is probably complete.
FULL_FALL = 0.2
# One that is still under load has had its constant-voltage tail, if any, once it is this like the one before.
_AS_LONG, _AS_LONG_AT_THE_END = 0.97, 0.9
_PAUSE_MARGIN = 1.5


def is_over(rows: Floats, end_s: float, cutoff_v: float | None) -> bool:
    """Of the last of these rows, in a recording that ends at `end_s`. Only the data decides: files may come late."""
    earlier, last = rows[-RECENT_CYCLES - 1 : -1], DischargeColumns(measurements_of(rows[-1:], None), 0)
    is_loaded, rested_s = math.isinf(last.trail_s), end_s - last.started_s - last.seconds
    if not is_loaded and rested_s > max(last.seconds, earlier[:, AT["seconds"]].max(initial=0)):
        return True
    limit_v = cutoff_v or (float(np.median(earlier[:, AT["end_v"]])) if len(earlier) else None)
    if not (last.has_reached(limit_v) if limit_v else last.end_v < (1 - FULL_FALL) * last.start_v and not is_loaded):
        return False
    if not len(earlier):
        return not is_loaded or bool(last.end_v <= (limit_v or 0))
    before = dict(zip(AT, earlier[-1], strict=True))
    if last.seconds >= _AS_LONG * before["seconds"]:
        return not is_loaded or bool(last.end_v <= max(limit_v or 0, earlier[:, AT["end_v"]].max()) + 0.01)
    if is_loaded:
        return bool(
            last.end_v <= (limit_v or 0) + 0.01 and last.end_ah_per_v >= _AS_LONG_AT_THE_END * before["end_ah_per_v"]
        )
    return bool(rested_s >= _PAUSE_MARGIN * before["longest_pause_s"])
