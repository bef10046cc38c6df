"""How a discharge falls short, by itself or beside the cell's usual ones. Each check gives a reason, or None."""

from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

from models.cycles.cycle import Cycle
from models.cycles.detector import MOVED
from models.cycles.discharge import Discharge

WRONG_SIGN = "check the sign of the current (discharge_sign in the config, --discharge-sign on the command line)"
# Conditions are unusual beyond these.
CURRENT_RATIO = 1.2
TEMPERATURE_K = 6.0
# A discharge has reached a voltage if going on to it would add less than this share, or it is this near.
_NEGLIGIBLE = 0.015
_NEAR_V = 0.01
# A capacity this much out of line bears out what the voltages suggest.
_SHORT = 0.02
# A cell that starts lower by this share was not fully charged. Less will do where the start was not seen.
_LOW_START = 0.03
_LOW_UNSEEN_START = 0.01
_SAME_START = 0.001
# Lost samples may cost a valid cycle this share of its capacity.
_LOST = 0.01
# Past the knee, a volt yields less than this share of what it does on average.
_KNEE = 0.2


class Usual(NamedTuple):
    capacity_ah: float
    current_a: float
    temperature_c: float | None
    start_v: float
    end_v: float
    end_ah_per_v: float
    lead_s: float
    trail_s: float

    @classmethod
    def of(cls, cycles: Sequence[Cycle]) -> "Usual | None":
        seen = [cycle.discharge for cycle in cycles if cycle.discharge]
        if not seen:
            return None
        temperatures = [discharge.temperature_c for discharge in seen if discharge.temperature_c is not None]
        return cls(
            cycles[-1].capacity_ah,
            median([discharge.current_a for discharge in seen]),
            median(temperatures) if temperatures else None,
            median([discharge.start_v for discharge in seen]),
            median([discharge.end_v for discharge in seen]),
            median([discharge.end_ah_per_v for discharge in seen]),
            median([discharge.lead_s for discharge in seen]),
            median([discharge.trail_s for discharge in seen]),
        )


def voltage_rose(discharge: Discharge) -> bool:
    return discharge.end_v - discharge.start_v > MOVED * abs(discharge.end_v)


def fault(discharge: Discharge, capacity_ah: float) -> str | None:
    if voltage_rose(discharge):
        return f"the voltage rose during this discharge: {WRONG_SIGN}"
    if not discharge.charge_is_known:
        return "a gap in the data during the discharge"
    if capacity_ah <= 0:
        return f"it gave no charge above the cutoff: it started at {discharge.start_v:.3f} V"
    if discharge.counter_ratio is not None:
        return f"the cycler's capacity counter gives {discharge.counter_ratio:.2f} times the charge measured"
    return None


def early_end(discharge: Discharge, capacity_ah: float, usual: Usual | None, cutoff_v: float | None) -> str | None:
    ended = f"partial: {'it stopped' if discharge.end_seen else 'the data ends'} at {discharge.end_v:.3f} V"
    if cutoff_v is not None:
        return None if has_reached(discharge, capacity_ah, cutoff_v) else f"{ended}, above the {cutoff_v:g} V cutoff"
    if usual is None:
        return None if discharge.end_seen or is_past_the_knee(discharge, capacity_ah) else f"{ended}, still under load"
    if has_reached(discharge, capacity_ah, usual.end_v) or capacity_ah > (1 - _SHORT) * usual.capacity_ah:
        return None
    return f"{ended}, above the usual {usual.end_v:.3f} V"


def late_start(discharge: Discharge, capacity_ah: float, usual: Usual) -> str | None:
    low = 1 - discharge.start_v / usual.start_v if usual.start_v > 0 else 0.0
    short = capacity_ah < (1 - _SHORT) * usual.capacity_ah
    if not discharge.start_seen and low > (_SAME_START if short else _LOW_UNSEEN_START):
        return "partial: its start was not seen"
    if low > _LOW_START and short:
        return f"partial: it started at {discharge.start_v:.3f} V, below the usual {usual.start_v:.3f} V"
    return None


def lost_edge(discharge: Discharge, capacity_ah: float, usual: Usual, cutoff_v: float | None) -> str | None:
    """A silence beside a discharge may be only a rest, so the capacity and the voltage must both show a loss."""
    if capacity_ah > (1 - _LOST) * usual.capacity_ah:
        return None
    least_s = _LOST * discharge.seconds
    starts_low = discharge.start_v < (1 - _SAME_START) * usual.start_v
    if starts_low and discharge.lead_s > usual.lead_s + least_s:
        return "a gap in the data at the start of the discharge"
    left_ah = (discharge.end_v - (cutoff_v or usual.end_v)) * discharge.end_ah_per_v
    if left_ah > _LOST * capacity_ah and discharge.trail_s > usual.trail_s + least_s:
        return "a gap in the data at the end of the discharge"
    return None


def other_conditions(discharge: Discharge, usual: Usual) -> str | None:
    if not 1 / CURRENT_RATIO < discharge.current_a / usual.current_a < CURRENT_RATIO:
        return f"diagnostic or changed rate: {discharge.current_a:.3g} A, against the usual {usual.current_a:.3g} A"
    if abs(warmer_k(discharge, usual)) > TEMPERATURE_K:
        return f"changed temperature: {discharge.temperature_c:.1f} degC, against the usual {usual.temperature_c:.1f}"
    return None


def late_end(discharge: Discharge, capacity_ah: float, usual: Usual) -> str | None:
    extra_ah = min((usual.end_v - discharge.end_v - _NEAR_V) * usual.end_ah_per_v, capacity_ah - usual.capacity_ah)
    if extra_ah > _SHORT * capacity_ah:
        return f"diagnostic or changed depth: down to {discharge.end_v:.3f} V, below the usual {usual.end_v:.3f} V"
    return None


def warmer_k(discharge: Discharge, usual: Usual) -> float:
    if discharge.temperature_c is None or usual.temperature_c is None:
        return 0.0
    return discharge.temperature_c - usual.temperature_c


def has_reached(discharge: Discharge, capacity_ah: float, voltage_v: float) -> bool:
    """A cycler stops between two samples, so the last one under load may lie a little above its limit."""
    short_v = discharge.end_v - voltage_v
    allowed_ah = _NEGLIGIBLE * capacity_ah + discharge.end_doubt_ah * discharge.end_seen
    return short_v < _NEAR_V or short_v * discharge.end_ah_per_v < allowed_ah


def is_past_the_knee(discharge: Discharge, capacity_ah: float) -> bool:
    """Whether its voltage was plunging at the end, as that of an empty cell does."""
    return discharge.end_ah_per_v * (discharge.start_v - discharge.end_v) < _KNEE * capacity_ah
