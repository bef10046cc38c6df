"""The generator's supply and its analyser, as Modbus registers laid out like their device profiles."""

import math
import struct

from drivers.sim.discharge import UNITS
from drivers.sim.generator import Generator
from drivers.sim.instrument import Instrument, float_words
from drivers.sim.pace import Pace

_SETPOINTS = {16: "voltage_set", 18: "frequency_set", 20: "power_set"}
PLC_FLOATS = {"target": 22, "dew_point": 24, "water_flow": 26}
RESUME = 28
_HEARTBEAT, _LAMP_LOW_ERROR = 15, 7
_MOST_STEPS_AT_ONCE = 600


class Supply(Instrument):
    """The `ozone-supply` profile, and after it the points of its PLC. Reading register 0 counts as polling it."""

    def __init__(self, generator: Generator, speed: float | None = None, step_s: float = 1.0) -> None:
        super().__init__(holding=RESUME + 1)
        self.generator = generator
        self.pace = Pace(speed)
        self.step_s = step_s
        self.heartbeat = 0
        self.steps = 0

    def catch_up(self) -> None:
        """Bring the plant up to the clock. In lock-step it stays where it is."""
        if self.pace.speed is not None:
            elapsed_s = self.pace.elapsed_s()
            steps = min(math.ceil(elapsed_s / self.step_s), _MOST_STEPS_AT_ONCE)
            for _ in range(steps):
                self._step(elapsed_s / steps)

    def read_holding(self, address: int, count: int) -> list[int]:
        self.catch_up()
        if self.pace.speed is None and address == 0:
            self._step(self.step_s)
        points = {name: math.nan if value is None else value for name, value in self.generator.points().items()}
        words = [word for name in (*UNITS, "power") for word in float_words(points[name])]
        words += [int(points["output_on"]), int(points["permit"]), self.steps % 2**16, self.heartbeat]
        words += [word for name in (*_SETPOINTS.values(), *PLC_FLOATS) for word in float_words(points[name])]
        words.append(int(points["resume"]))
        return words[address : address + count]

    def write(self, address: int, words: list[int]) -> bool:
        self.catch_up()
        if address == _HEARTBEAT and len(words) == 1:
            self.heartbeat = words[0]
            self.generator.write("heartbeat", words[0])
            return True
        if address in _SETPOINTS and len(words) == 2:
            self.generator.write(_SETPOINTS[address], *struct.unpack(">f", struct.pack(">2H", *words)))
            return True
        return False

    def _step(self, step_s: float) -> None:
        self.generator.step(step_s)
        self.steps += 1


class UvAnalyser(Instrument):
    """The `bmt-964` profile, set to g/Nm3. Its flag is the low-lamp error."""

    def __init__(self, supply: Supply) -> None:
        super().__init__(holding=27, coils=16)
        self._supply = supply

    def read_holding(self, address: int, count: int) -> list[int]:
        self._supply.catch_up()
        # Concentration, range, pressure, soiling, pressure range and temperature.
        floats = self._supply.generator.analyser.reading, 300.0, 1.013, 2.0, 2.5, 298.0
        words = [word for value in floats for word in float_words(value)]
        return (words + [0] * (self.holding_count - len(words)))[address : address + count]

    def coils_on(self) -> set[int]:
        return {_LAMP_LOW_ERROR} if self._supply.generator.analyser.reported is None else set()
