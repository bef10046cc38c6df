"""The demo's simulated plant, its config, and what befalls it."""

import subprocess
import sys
import tempfile
from pathlib import Path

import msgspec

from daemon.data import NASA_TABLES
from daemon.demo import cells
from daemon.demo.rack import rack_sections
from daemon.errors import InputError
from drivers.sim import sections
from drivers.sim.bench import Bench
from drivers.sim.cycler import Cycler
from drivers.sim.discharge import RANGES
from drivers.sim.generator import MAX_FOULING, Analyser, Generator
from drivers.sim.ozone import Supply

PROGNOSD = (sys.executable, "-P", "-m", "daemon")
# The instruments move one step for each poll, so these set the pace of the story.
OZONE_PERIOD_S, CYCLER_PERIOD_S, PLAYBACK_PERIOD_S = 0.005, 0.004, 0.001
CYCLER_STEP_S = 120.0
CLEAN_STEPS, FOULING_STEPS, FOULED_STEPS = 1000, 800, 5000
TOLERANCE, RETRAIN_AFTER = 5.0, 600
# The simulated cell follows B0005, so that one is no reference.
REFERENCE_CELLS = ("B0006", "B0007", "B0018")


def make_bench(battery_file: Path | None) -> Bench:
    channel = cells.recorded_channel(battery_file) if battery_file else cells.fading_channel(step_s=CYCLER_STEP_S)
    generator = Generator(analyser=Analyser(lag_s=5), wander=tuple(RANGES), wander_s=400)
    return Bench(Cycler([channel]), Supply(generator))


def commission(library: Path) -> None:
    """Train the clean generator's model on a simulated sweep, with the commands that a user would run."""
    with tempfile.TemporaryDirectory() as folder:
        sweep = Path(folder, "sweep.csv")
        train = ["ozone", "train", sweep, "--target", "concentration", "--power", "power", "--library", library]
        for words in (["sim", "--table", sweep], train):
            result = subprocess.run(
                [*PROGNOSD, *map(str, words)], capture_output=True, text=True, check=False, process_group=0
            )
            if result.returncode:
                raise InputError(result.stderr.removeprefix("prognosd: ").strip())


def plant_sections(bench: Bench, rack: Bench | None, eol_ah: float, cutoff_v: float) -> str:
    """A recording is played without a rack."""
    is_playback = rack is None
    cycler = sections.cycler_sections(bench, PLAYBACK_PERIOD_S if is_playback else CYCLER_PERIOD_S, eol_ah, cutoff_v)
    if rack:
        references = msgspec.json.encode([str(NASA_TABLES / f"{cell}.csv") for cell in REFERENCE_CELLS]).decode()
        cycler += f"reference = {references}\n\n{rack_sections(rack, references)}"
    ozone = (
        sections.ozone_sections(bench, OZONE_PERIOD_S) + f"tolerance = {TOLERANCE}\nretrain_after = {RETRAIN_AFTER}\n"
    )
    return "\n".join([sections.link_section(bench), cycler, ozone])


class FoulingSchedule:
    """Fouls the generator after a while, cleans it later, and so on."""

    def __init__(self, supply: Supply) -> None:
        self._supply = supply
        self._since_step = 0

    def advance(self) -> str | None:
        """Returns what happened, if anything did."""
        generator, steps = self._supply.generator, self._supply.steps - self._since_step
        if generator.fouling_per_s and generator.fouling >= MAX_FOULING:
            generator.fouling_per_s = 0.0
            news = f"fouling has cost the generator {generator.fouling:.0%} of its output"
        elif not (generator.fouling or generator.fouling_per_s) and steps >= CLEAN_STEPS:
            generator.fouling_per_s = MAX_FOULING / FOULING_STEPS
            news = "the generator starts to foul"
        elif generator.fouling and steps >= FOULED_STEPS:
            generator.fouling = 0.0
            news = "the generator is cleaned"
        else:
            return None
        self._since_step = self._supply.steps
        return news
