"""The latest polls of a generator's devices, and whether each value can still be trusted."""

from typing import NamedTuple

from config.ozone import Ozone
from config.schema import Config
from drivers.reading import Readings
from models.softsensor.model import LARGEST_VALUE

OFF = "the generator is off"


class Reading(NamedTuple):
    """A value, or None and the reason."""

    value: float | None
    fault: str | None = None
    mono: float = 0.0


class Feed:
    def __init__(self, section: Ozone, config: Config) -> None:
        self._section = section
        references = [*section.inputs.values(), *filter(None, (section.analyser, section.running, section.power))]
        self._places = {reference: reference.partition(".")[::2] for reference in references}
        devices = {reference.partition(".")[0]: config.device_of(reference) for reference in references}
        # One poll may be skipped, and the next may take all of its timeout.
        self._fresh_s = {name: 3 * each.period_s + config.links[each.link].timeout_s for name, each in devices.items()}
        self._polls: dict[str, Readings] = {}
        self.devices = frozenset(devices)
        # An estimate is made on each poll of the quickest device that has an input.
        self.pacer = min((self._places[ref][0] for ref in section.inputs.values()), key=lambda n: devices[n].period_s)
        self.period_s = devices[self.pacer].period_s
        self.valid_for_s = self._fresh_s[self.pacer]
        self.analyser_device = self._places[section.analyser][0] if section.analyser else None

    def add(self, poll: Readings) -> None:
        self._polls[poll.device] = poll

    def inputs(self, names: tuple[str, ...], mono: float) -> list[float] | str:
        """Their values in that order, or the reason why there can be no estimate."""
        section = self._section
        if section.running:
            running = self._read(section.running, mono)
            if not running.value:
                return running.fault or OFF
        values = []
        for name in names:
            value, fault, _ = self._read(section.inputs[name], mono)
            if value is None:
                return f"input {name}: {fault}"
            values.append(value)
        return values

    def analyser(self, mono: float) -> Reading:
        reference = self._section.analyser
        return self._read(reference, mono) if reference else Reading(None, "no analyser is configured")

    def power(self, mono: float) -> float | None:
        return self._read(self._section.power, mono).value if self._section.power else None

    def _read(self, reference: str, mono: float) -> Reading:
        device, point = self._places[reference]
        poll = self._polls.get(device)
        if poll is None:
            return Reading(None, f"{reference} has not been read yet")
        value = poll.values[point]
        if value is None:
            return Reading(None, f"{reference} is not valid: {poll.faults.get(point)}", poll.at.mono)
        if mono - poll.at.mono > self._fresh_s[device]:
            return Reading(None, f"{reference} is stale", poll.at.mono)
        if abs(value) > LARGEST_VALUE:
            return Reading(None, f"{reference} is not valid: {value:g} is no measurement", poll.at.mono)
        return Reading(value, None, poll.at.mono)
