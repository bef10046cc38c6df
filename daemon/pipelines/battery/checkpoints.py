"""When to save a channel's state: often enough to bridge a kill in mid-discharge, seldom enough for an SD card."""

import math

import msgspec

from daemon.pipelines.battery.meter import Meter, MeterState
from daemon.pipelines.battery.store import BatteryStore
from drivers.reading import Instant

# A discharge is saved each time it has gone this share further. With the restart, that stays under a gap's length.
_STEP = 0.02
# On a larger cycler, saves wait for the history's routine commit, and share its sync.
_FEW_CHANNELS = 8


class ChannelState(msgspec.Struct):
    meter: MeterState = msgspec.field(default_factory=MeterState)
    learning: bool = True


class Checkpoints:
    def __init__(self, name: str, store: BatteryStore, channels: int) -> None:
        self._name, self._store, self._channels = f"channel {name}", store, channels
        self.state = store.state(self._name, ChannelState) or ChannelState()
        self._saved_mono = self._saved_s = -math.inf

    def save(self, meter: Meter, urgent: bool = True) -> None:
        self.state.meter = meter.save()
        self._store.put_state(self._name, self.state, urgent)
        self._saved_s = meter.detector.now_s

    def save_if_due(self, meter: Meter, usual_s: float, now: Instant) -> None:
        """All the channels together save at most once a second. `usual_s` is the length of a discharge, if known."""
        detector = meter.detector
        started_s = detector.discharge_started_s
        if started_s is None or not meter.state.awaited or now.mono - self._saved_mono < self._channels - 0.5:
            return
        if self._saved_s < started_s or detector.now_s - self._saved_s > _STEP * max(
            usual_s, detector.now_s - started_s
        ):
            self._saved_mono = now.mono
            self.save(meter, urgent=self._channels <= _FEW_CHANNELS)
