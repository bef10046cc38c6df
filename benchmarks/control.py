"""The controller against a PI loop, on the same simulated plant with the same period and step limit.

The PI gains are searched on the very steps that they are scored on, which favours the PI loop.
"""

import tempfile
from collections.abc import Callable, Iterator
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.harness import Row, main
from drivers.sim.discharge import concentration, supply_power
from drivers.sim.generator import Generator
from tests.daemon.pipelines.ozone.control.loop import Loop

# (flow in L/min, target in g/Nm3). The first stage lets each loop settle, and is not scored.
STAGES = [(4, 150), (4.6, 150), (4.6, 135), (3.6, 135), (3.6, 160), (4.2, 160), (4.2, 140), (3.5, 140), (4, 150)]
STAGE_S = 303  # no multiple of a period, so the steps fall at every phase of it
LOW_KV, HIGH_KV = 3.9, 5.2
LOSS = 0.05  # since the model was trained
SEEDS = 3  # of the analyser's noise
TUNINGS = [(2, 0.25), (10, 0.25), (10, 0.05)]  # (period_s, max_step)


class Score(NamedTuple):
    error: float  # integrated absolute error of the true concentration, g/Nm3 x s
    kwh_per_kg: float


def over_seeds(loop: Callable[..., Score], *settings: float) -> Score:
    return Score(*np.mean([loop(Generator(seed, loss=LOSS), *settings) for seed in range(SEEDS)], axis=0))


def score(plant: Generator, one_second: Callable[[float], object]) -> Score:
    rows = []
    for flow, target in STAGES:
        plant.inputs["flow"] = flow
        for _ in range(STAGE_S):
            one_second(target)
            rows.append((abs(plant.ozone - target), supply_power(plant.inputs), 0.06 * flow * plant.ozone))
    error, watts, grams_per_hour = np.array(rows[STAGE_S:]).T
    return Score(error.sum(), watts.sum() / grams_per_hour.sum())


def pi_loop(plant: Generator, period_s: int, max_step: float, proportional: float, integral: float) -> Score:
    """Position form on the period's mean reading. It integrates only while no limit binds, so it does not wind up."""
    readings = []
    base = plant.inputs["voltage"]

    def one_second(target: float) -> None:
        nonlocal base
        plant.step()
        readings.append(plant.analyser.reading)
        if (len(readings) - 1) % period_s == 0:
            error, present = target - np.mean(readings[-period_s:]), plant.inputs["voltage"]
            wanted = base + (proportional + integral * period_s) * error
            allowed = min(max(wanted, present - max_step, LOW_KV), present + max_step, HIGH_KV)
            if (wanted - allowed) * error <= 0:
                base += integral * period_s * error
            else:
                base += max(integral * period_s * abs(error) - abs(wanted - allowed), 0) * np.sign(error)
            plant.inputs["voltage"] = allowed

    return score(plant, one_second)


def tuned_pi_loop(period_s: int, max_step: float) -> Score:
    gains = 0.008, 0.001  # kV per g/Nm3, and that per second
    for spread in (2.5, 1.6, 1.25, 1.1):
        factors = product([1 / spread, 1, spread], repeat=2)
        tried = [(gains[0] * first, gains[1] * second) for first, second in factors]
        best, gains = min((over_seeds(pi_loop, period_s, max_step, *each), each) for each in tried)
    return best


def perfect_loop(plant: Generator, period_s: int, max_step: float) -> Score:
    """It knows the plant exactly, so only the period and the step limit hold it back."""
    voltages = np.linspace(LOW_KV, HIGH_KV, 50)
    moved_s = 0.0

    def one_second(target: float) -> None:
        nonlocal moved_s
        plant.step()
        wanted = np.interp(target, (1 - LOSS) * concentration(plant.inputs | {"voltage": voltages}), voltages)
        if plant.time_s - moved_s >= period_s and abs(wanted - plant.inputs["voltage"]) > 1e-9:
            moved_s = plant.time_s
            plant.inputs["voltage"] += min(max(wanted - plant.inputs["voltage"], -max_step), max_step)

    return score(plant, one_second)


def our_loop(plant: Generator, period_s: int, max_step: float, with_frequency: bool) -> Score:
    outputs = f'voltage = {{ point = "psu.voltage_set", min = {LOW_KV}, max = {HIGH_KV}, max_step = {max_step} }}'
    if with_frequency:
        # The same share of its range as the voltage's step.
        outputs += f', frequency = {{ point = "psu.frequency_set", min = 10, max = 20, max_step = {7.7 * max_step} }}'
    with tempfile.TemporaryDirectory() as folder:
        control = f"period_s = {period_s}\ntarget_range = [100, 200]"
        loop = Loop(Path(folder), plant, outputs=outputs, control=control)

        def one_second(target: float) -> None:
            if target != loop.control.target:
                loop.control.set_target(target)
            loop.run(1)

        return score(loop.plant, one_second)


def measure() -> Iterator[Row]:
    for period_s, max_step in TUNINGS:
        peer = tuned_pi_loop(period_s, max_step)
        bound = over_seeds(perfect_loop, period_s, max_step).error / peer.error
        for with_frequency in (False, True):
            ours = over_seeds(our_loop, period_s, max_step, with_frequency)
            moved = "voltage and frequency" if with_frequency else "voltage"
            yield Row(
                f"Control of {moved}, at most {max_step} kV every {period_s} s (simulated)",
                f"error {ours.error:,.0f} ({ours.error / peer.error:.2f}x), {ours.kwh_per_kg:.2f} kWh/kg",
                f"PI on voltage: error {peer.error:,.0f}, {peer.kwh_per_kg:.2f} kWh/kg",
                "0.5x the error" + ("" if with_frequency else f" (a perfect model gets {bound:.2f}x)"),
                ours.error <= 0.5 * peer.error,
            )


if __name__ == "__main__":
    main(measure)
