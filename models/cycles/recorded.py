"""The cycles in a whole recording."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice

from models.cycles.cycle import Cycle, CycleSettings, FinishedDischarge, Samples
from models.cycles.detector import CycleDetector
from models.cycles.judging import WRONG_SIGN, CycleJudge, voltage_rose
from models.errors import ModelError


def find_cycles(chunks: Iterable[Samples], settings: CycleSettings, last_cycle: int | None = None) -> list[Cycle]:
    """Every discharge, judged with hindsight up to `last_cycle`. Raises ModelError on the wrong sign convention."""
    chunks = (chunk for chunk in chunks if len(chunk.time_s))
    if (first := next(chunks, None)) is None:
        return []
    detector = CycleDetector(settings.discharge_sign)
    # A test clock that starts with the file says that nothing went before.
    judge = CycleJudge(settings.cutoff_v, trust_start=abs(first.time_s[0]) <= 1)
    cycles = []
    for number, finished in enumerate(islice(_discharges(detector, chain([first], chunks)), last_cycle), 1):
        cycles.append(Cycle.measure(number, finished, settings))
        judge.add(cycles[-1])
    if sum(voltage_rose(cycle.discharge) for cycle in cycles if cycle.discharge) > len(cycles) / 2:
        raise ModelError(f"the voltage rises while the current is {settings.discharge_sign}: {WRONG_SIGN}")
    if detector.falling_charges and not cycles:
        raise ModelError(f"the voltage falls while the current is not {settings.discharge_sign}: {WRONG_SIGN}")
    return cycles


def _discharges(detector: CycleDetector, chunks: Iterable[Samples]) -> Iterator[FinishedDischarge]:
    for chunk in chunks:
        yield from detector.feed(chunk)
    yield from detector.finish()
