"""Feeds a channel's samples to the cycle detector, minds outages, and says when a discharge is over.

The detector ends a discharge only at the next charge, since a rest may be a pause. That can be days away, so the meter
announces a discharge that looks finished after a short wait, and corrects it if it goes on after all.
"""

import logging
import math
from collections.abc import Callable
from typing import Literal, Protocol

import msgspec

from daemon.pipelines.battery.sampler import Row, Sampler
from drivers.reading import Instant, Readings
from models.cycles.cycle import DischargeSign, FinishedDischarge
from models.cycles.detector import OFFSET_SHARE, RAN_DOWN, CycleDetector
from models.cycles.missed import Outage
from models.errors import ModelError

# Feeding costs the same for one sample as for a hundred. It happens at a tick or at once at these counts, or by age.
_TICK_ROWS, _MOST_ROWS, _FEED_S = 16, 1024, 10.0
# The wait after the load stops, on the host's clock: at least this, and a share of the time spent under load.
_SETTLE_S = 2.0
_FIRST_CYCLE_SHARE = 0.05
# A discharge that stopped short is probably paused.
_UNFINISHED_SHARE, _LEAST_UNFINISHED_S, _MOST_UNFINISHED_S = 4.0, 10.0, 7200.0
_PAUSE_MARGIN = 1.5
# Across a restart the host's monotonic clock is trusted if the wall clock moved with it, within this.
_CLOCKS_AGREE_S = 1.0
_OUTAGES_KEPT = 8
# A clock is stuck if it stands for this long while the cell runs down.
_STUCK_S = 60.0
# For display only, until the channel has carried a current to compare with.
_IDLE_SCALE_A = 0.5

log = logging.getLogger(__name__)
Activity = Literal["discharging", "charging", "resting", "no data"]


class Expectation(Protocol):
    """What the cell's earlier cycles lead one to expect."""

    def looks_finished(self, finished: FinishedDischarge) -> bool: ...

    @property
    def usual_pause_s(self) -> float | None: ...


class MeterState(msgspec.Struct):
    """What a successor needs, to carry on in mid-discharge. Times in seconds are on the detector's scale."""

    detector: bytes = b""
    clock: str | None = None
    last_time: float = 0.0  # as the instrument gave it
    last_at: Instant | None = None
    announced_s: float = -math.inf  # the start of the last discharge that was handed on
    awaited: bool = False  # whether there has been load since
    loaded_host_s: float = 0.0
    unloaded_at_s: float = 0.0
    outages: list[Outage] = []


class Meter:
    def __init__(
        self,
        sampler: Sampler,
        sign: DischargeSign,
        state: MeterState,
        expectation: Callable[[], Expectation],
        on_discharge: Callable[[FinishedDischarge, bool, Instant], None],
    ) -> None:
        """`on_discharge` is told whether the discharge is one that it has been given before."""
        self._sampler, self._expectation, self._on_discharge = sampler, expectation, on_discharge
        self.state = state
        try:
            self.detector = CycleDetector.restore(state.detector) if state.detector else CycleDetector(sign)
        except ModelError as error:
            log.error("%s: any discharge that was under way is partial", error)
            self.detector = CycleDetector(sign, elapsed_s=max(state.announced_s, 0.0) + 1)
        if self.detector.discharge_sign != sign:
            self.detector = CycleDetector(sign, elapsed_s=self.detector.now_s)
        self._load_sign = -1 if sign == "negative" else 1
        self._rows: list[Row] = []
        self._last_row: Row | None = None
        self._missed_a_poll = True
        self._was_loaded = False
        self._fed_mono = self._loaded_mono = self._due_mono = -math.inf
        self._fed_time = state.last_time
        self._clock_ran = -math.inf, 0.0  # when it last did, and the voltage then
        self.clock_is_stuck = False

    def on_readings(self, poll: Readings) -> None:
        row = self._sampler.row(poll)
        if row is None:
            return
        if row[0] is None or row[1] is None or row[2] is None:
            self._missed_a_poll = True
            return
        state = self.state
        if self._missed_a_poll or state.last_at is None or poll.at.mono - state.last_at.mono > self._sampler.stale_s:
            self._resume(row[0], poll.at)
        state.last_time, state.last_at, self._last_row = row[0], poll.at, row
        self._rows.append(row)
        if len(self._rows) >= _MOST_ROWS:
            self.feed()

    def tick(self, now: Instant) -> bool:
        """Returns whether the detector was attended to."""
        stopped = self._was_loaded and not self._is_loaded()
        if self._last_row is None or not (now.mono >= self._due_mono or len(self._rows) >= _TICK_ROWS or stopped):
            return False
        self.feed()
        quiet_s = now.mono - self._loaded_mono
        if self.state.awaited and quiet_s >= _SETTLE_S:
            self._announce_if_over(quiet_s)
        settling = self.state.awaited and not self._was_loaded and quiet_s < _SETTLE_S
        self._due_mono = self._loaded_mono + _SETTLE_S if settling else now.mono + _FEED_S
        return True

    def feed(self) -> None:
        state, rows, self._rows = self.state, self._rows, []
        if not rows or state.last_at is None:
            return
        samples = self._sampler.samples(rows)
        finished = self.detector.feed(samples)
        load_a = self.detector.load_a
        self._hand_on(finished)
        self._was_loaded = self._is_loaded()
        clock_ran = state.last_time != self._fed_time or len(set(samples.time_s)) > 1
        loaded_share = float((self._load_sign * samples.current_a > OFFSET_SHARE * load_a).mean())
        if load_a and clock_ran and loaded_share:
            state.awaited, state.unloaded_at_s = True, self.detector.now_s
            state.loaded_host_s += loaded_share * (state.last_at.mono - self._fed_mono)
            self._loaded_mono = state.last_at.mono
        elif not load_a:
            state.awaited, state.loaded_host_s = False, 0.0
        self._watch_clock(clock_ran, state.last_at.mono, samples.voltage_v[-1])
        self._fed_mono, self._fed_time = state.last_at.mono, state.last_time

    def start_afresh(self) -> None:
        """The cell has been changed. A discharge that is under way is the new cell's; any other ends here."""
        self.feed()
        if not self._is_loaded():
            self._hand_on(self.detector.finish())
            self.detector = CycleDetector(self.detector.discharge_sign, elapsed_s=self.detector.now_s)

    def activity(self, now_mono: float) -> Activity:
        last_at = self.state.last_at
        if not (self._last_row and last_at) or self._missed_a_poll or now_mono - last_at.mono > self._sampler.stale_s:
            return "no data"
        load_a = self._load_sign * self._sampler.current_a(self._last_row)
        if abs(load_a) <= OFFSET_SHARE * (self.detector.load_a or self.detector.working_a or _IDLE_SCALE_A):
            return "resting"
        return "discharging" if load_a > 0 else "charging"

    def save(self) -> MeterState:
        self.feed()
        self.state.detector = self.detector.save()
        return self.state

    def _is_loaded(self) -> bool:
        if self._last_row is None:
            return False
        return 0 < OFFSET_SHARE * self.detector.load_a < self._load_sign * self._sampler.current_a(self._last_row)

    def _watch_clock(self, ran: bool, mono: float, voltage_v: float) -> None:
        if ran:
            self._clock_ran = mono, voltage_v
        since, then_v = self._clock_ran
        self.clock_is_stuck = mono - since > _STUCK_S and 0 < voltage_v < (1 - RAN_DOWN) * then_v

    def _resume(self, time: float, at: Instant) -> None:
        """The first sample after a start or an outage. Its time says how long that was, unless a clock was reset."""
        self.feed()
        state, restarted = self.state, self._last_row is None
        self._missed_a_poll, self._fed_mono = False, at.mono
        if restarted:
            self._loaded_mono = at.mono
        same_clock, state.clock = state.clock == self._sampler.clock, self._sampler.clock
        if state.last_at is None:
            return
        lost_s = (time - state.last_time) * self._sampler.time_scale
        host_s = max(at.wall - state.last_at.wall, 0.0) if restarted else at.mono - state.last_at.mono
        rebooted = restarted and state.clock is None and abs(lost_s - host_s) > _CLOCKS_AGREE_S
        began_s = self.detector.now_s
        if lost_s < 0 or rebooted or not same_clock:
            lost_s = host_s
            self._hand_on(self.detector.interrupt(lost_s))
        outages = [each for each in state.outages if each.middle_s > state.announced_s]
        outages.append(Outage(lost_s, began_s + lost_s / 2))
        state.outages = sorted(outages)[-_OUTAGES_KEPT:]

    def _announce_if_over(self, quiet_s: float) -> None:
        ended, still_open = self.detector.preview()
        due = ended + [finished for finished in still_open if quiet_s >= self._wait_s(finished)]
        self._hand_on([finished for finished in due if finished.discharge.started_s > self.state.announced_s])
        if len(due) == len(ended) + len(still_open):
            # A correction waits for the detector's own verdict.
            self.state.awaited = False

    def _wait_s(self, finished: FinishedDischarge) -> float:
        expected, loaded_s = self._expectation(), self.state.loaded_host_s
        unfinished_s = min(max(_UNFINISHED_SHARE * loaded_s, _LEAST_UNFINISHED_S), _MOST_UNFINISHED_S)
        if not expected.looks_finished(finished):
            # If the data stopped under load, the discharge may well be going on.
            return math.inf if self._was_loaded else unfinished_s
        if self._was_loaded:
            return max(_FIRST_CYCLE_SHARE * loaded_s, self._sampler.stale_s)
        pause_s = max(expected.usual_pause_s or 0.0, finished.discharge.longest_pause_s)
        if self.detector.now_s - self.state.unloaded_at_s < _PAUSE_MARGIN * pause_s:
            return unfinished_s
        return _FIRST_CYCLE_SHARE * loaded_s if expected.usual_pause_s is None else 0.0

    def _hand_on(self, discharges: list[FinishedDischarge]) -> None:
        state = self.state
        for finished in discharges:
            started_s = finished.discharge.started_s
            again = math.isclose(started_s, state.announced_s, rel_tol=1e-12)
            if state.last_at and (again or started_s > state.announced_s):
                state.announced_s, state.loaded_host_s = started_s, 0.0
                self._on_discharge(finished, again, state.last_at)
