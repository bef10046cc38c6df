"""One discharge: while its steps are still being gathered, and once it has finished."""

import math
from typing import NamedTuple

import msgspec

from models.cycles.curve import Curve
from models.cycles.runs import Run

# An interval is a gap if it is this many times the others, and this share of the discharge. A shorter one is bridged.
GAP_INTERVALS = 5
GAP_SHARE = 0.05
# The cycler's counter is preferred to the integral of the current while they agree this well.
COUNTER_TOLERANCE = 0.1
# A cell was recharged out of sight if it starts again with this share of its fall made good, and this much higher.
_RECOVERED = 0.85
_RECOVERED_RISE = 0.1
_MOST_FALL = 0.6
# Across a gap a smaller rise says so, and a fall as large says that the discharge went on unseen.
_GAP_STEP = 0.03
# A gap of this share of the discharge has room for a charge.
_QUICKEST_CHARGE = 0.25
# The charge of a lull this short is part of a varying load. That of a longer rest is the instrument's offset.
_BRIEF_SAMPLES = 40
# The slope at the end of a discharge is taken over this share of its fall.
_END_SHARE = 0.03


class Discharge(msgspec.Struct, frozen=True, gc=False):
    """What was seen of a finished discharge, whatever the cutoff and window. Voltages are under load."""

    started_s: float
    seconds: float
    current_a: float
    temperature_c: float | None
    start_v: float
    end_v: float
    end_ah_per_v: float
    end_doubt_ah: float  # what it may have given after its last sample
    lead_s: float  # the silence before its first sample, and after its last
    trail_s: float
    start_seen: bool
    end_seen: bool
    longest_pause_s: float
    has_gap: bool
    charge_is_known: bool  # despite any gap
    counter_ratio: float | None  # the cycler's counter over the integral, where they disagree
    counter_cycle: float | None


class Finished(NamedTuple):
    discharge: Discharge
    curve: Curve


class OpenDischarge(msgspec.Struct):
    total: Run
    started_s: float
    lowest_step_v: float = math.inf  # at the end of a step before the last
    longest_pause_s: float = 0.0
    netted_ah: float = 0.0
    went_on_unseen: bool = False
    # Since its last step:
    paused_s: float = 0.0
    longest_silence_s: float = 0.0
    returned_ah: float = 0.0
    idle_samples: int = 0
    idle_ah: float = 0.0

    def pause(self, run: Run, counts: bool) -> None:
        """Note a run that is not part of the discharge. Its charge `counts` if it is more than an offset."""
        self.paused_s += run.seconds + (run.lead_s if math.isfinite(run.lead_s) else 0.0)
        self.longest_silence_s = max(self.longest_silence_s, run.lead_s, run.longest_s)
        if counts:
            self.returned_ah -= run.charge_ah
        else:
            self.idle_samples += run.samples
            self.idle_ah += run.charge_ah

    def was_recharged_before(self, run: Run) -> bool:
        rise_v, level_v = run.start_v - self.total.end_v, abs(run.start_v)
        recovered = rise_v > _RECOVERED * (self.total.start_v - self.total.end_v)
        if self._is_gap(silence_s := max(self.longest_silence_s, run.lead_s)):
            # A weaker step starts higher with no charge at all.
            is_next_step = (
                run.current_a < 0.8 * self.total.current_a and silence_s < _QUICKEST_CHARGE * self.total.seconds
            )
            return rise_v > _GAP_STEP * level_v and (recovered or not is_next_step)
        # With no time between them, it takes believable voltages to tell two records from a faulty reading.
        believable = self.total.fall < _MOST_FALL and run.start_v < (1 + _RECOVERED_RISE) * self.total.start_v
        return recovered and rise_v > _RECOVERED_RISE * level_v and (self._is_gap(self.paused_s) or believable)

    def resume(self, run: Run) -> None:
        silence_s = max(self.longest_silence_s, run.lead_s)
        if self._is_gap(silence_s):
            fell = self.total.end_v - run.start_v > _GAP_STEP * abs(run.start_v)
            at_an_edge = self._is_gap(max(self.total.trail_s, run.lead_s))
            self.went_on_unseen |= fell or math.isinf(silence_s) or (at_an_edge and run.start_v < self.total.end_v)
        elif self.idle_samples < _BRIEF_SAMPLES:
            self.netted_ah -= self.idle_ah
        if self.paused_s:
            self.lowest_step_v = min(self.lowest_step_v, self.total.end_v)
        self.total.extend(run)
        self.total.parts += 1
        self.longest_pause_s = max(self.longest_pause_s, self.paused_s)
        self.netted_ah += self.returned_ah
        self.paused_s = self.longest_silence_s = self.returned_ah = self.idle_ah = 0.0
        self.idle_samples = 0

    def finished(self) -> Finished:
        total = self.total
        assert total.curve
        has_gap = self._is_gap(total.longest_s)
        measured_ah = total.charge_ah - total.longest_ah * has_gap
        agrees = (1 - COUNTER_TOLERANCE) * measured_ah < total.counted_ah < (1 + COUNTER_TOLERANCE) * total.charge_ah
        # A gap longer than all the rest could hide whole cycles.
        counter_bridges = total.longest_was_counted and agrees and total.longest_s < total.seconds / 2
        charge_ah = total.counted_ah if agrees and (counter_bridges or not has_gap) else measured_ah
        curve = total.curve.scaled(max(charge_ah - self.netted_ah, 0.0) / total.charge_ah)
        end_v = min(total.end_v, self.lowest_step_v) if total.fall > 0 else total.end_v
        band_v = max(_END_SHARE * (total.start_v - end_v), 0.01)
        discharge = Discharge(
            started_s=self.started_s,
            seconds=total.seconds,
            current_a=total.current_a,
            temperature_c=total.temperature_sum / total.temperatures if total.temperatures else None,
            start_v=total.start_v,
            end_v=end_v,
            end_ah_per_v=curve.seconds_between(end_v + band_v, -math.inf) * total.current_a / 3600 / band_v,
            end_doubt_ah=min(total.trail_s, GAP_INTERVALS * self._usual_s) * total.current_a / 3600,
            lead_s=total.lead_s,
            trail_s=total.trail_s,
            start_seen=not self._is_gap(total.lead_s),
            end_seen=not self._is_gap(total.trail_s),
            longest_pause_s=self.longest_pause_s,
            has_gap=has_gap or self.went_on_unseen,
            charge_is_known=not self.went_on_unseen and (counter_bridges or not has_gap),
            counter_ratio=None if agrees or has_gap else total.counted_ah / total.charge_ah,
            counter_cycle=None if math.isnan(total.counter_cycle) else total.counter_cycle,
        )
        return Finished(discharge, curve)

    @property
    def _usual_s(self) -> float:
        return (self.total.seconds - self.total.longest_s) / max(self.total.samples - 2, 1)

    def _is_gap(self, interval_s: float) -> bool:
        return interval_s > max(GAP_INTERVALS * self._usual_s, GAP_SHARE * self.total.seconds)
