"""The config that matches a running bench. Each part ends in a battery or ozone table, so keys can be appended."""

from drivers.sim.bench import ANALYSER_UNIT, CYCLER_UNIT, SUPPLY_UNIT, Bench
from drivers.sim.cell import CUTOFF_V
from drivers.sim.cycler import CHANNEL_REGISTERS
from drivers.sim.discharge import UNITS
from drivers.sim.ozone import PLC_FLOATS, RESUME

EOL_AH = 1.38


def all_sections(bench: Bench, cycler_period_s: float = 0.02, ozone_period_s: float = 1.0) -> str:
    parts = [
        bench.url and link_section(bench),
        bench.cycler and cycler_sections(bench, cycler_period_s),
        bench.load and load_sections(bench),
        bench.supply and ozone_sections(bench, ozone_period_s),
    ]
    return "\n".join(part for part in parts if part)


def link_section(bench: Bench, timeout_s: float = 2.0) -> str:
    return f'[links.sim]\nurl = "{bench.url}"\ntimeout_s = {timeout_s}\n'


def cycler_sections(bench: Bench, period_s: float, eol_ah: float = EOL_AH, cutoff_v: float | None = CUTOFF_V) -> str:
    """Device `cycler`, and batteries `cell1`, `cell2` and so on."""
    assert bench.cycler
    count = len(bench.cycler.channels)
    each = f"channels = {count}, stride = {CHANNEL_REGISTERS}"
    cutoff = f"cutoff_v = {cutoff_v}\n" if cutoff_v else ""
    return f"""\
[devices.cycler]
link = "sim"
unit_id = {CYCLER_UNIT}
period_s = {period_s}

[devices.cycler.points]
"voltage{{n}}" = {{ address = 0, type = "float32", unit = "V", {each} }}
"current{{n}}" = {{ address = 2, type = "float32", order = "CDAB", unit = "A", {each} }}
"clock{{n}}" = {{ address = 4, type = "uint32", scale = 0.1, unit = "s", {each} }}

[batteries."cell{{n}}"]
channels = {count}
voltage = "cycler.voltage{{n}}"
current = "cycler.current{{n}}"
time = "cycler.clock{{n}}"
eol_ah = {eol_ah}
{cutoff}"""


def load_sections(bench: Bench, period_s: float = 1.0) -> str:
    """Link and device `load`. It has no clock, so a battery on it counts true charge only in real time."""
    return f"""\
[links.load]
url = "{bench.load_url}"

[devices.load]
link = "load"
profile = "rigol-dl3000"
period_s = {period_s}
"""


def ozone_sections(bench: Bench, period_s: float) -> str:
    """Devices `psu` and `uv`, and generator `gen1`, with the analyser's lag in real seconds."""
    assert bench.supply
    speed = bench.supply.pace.speed or bench.supply.step_s / period_s
    inputs = ", ".join(f'{name} = "psu.{name}"' for name in UNITS)
    floats = (f'points.{name} = {{ address = {at}, type = "float32" }}\n' for name, at in PLC_FLOATS.items())
    plc_points = f"{''.join(floats)}points.resume = {{ address = {RESUME} }}\n" if bench.supply.generator.plc else ""
    return f"""\
[devices.psu]
link = "sim"
unit_id = {SUPPLY_UNIT}
profile = "ozone-supply"
period_s = {period_s}
{plc_points}
[devices.uv]
link = "sim"
unit_id = {ANALYSER_UNIT}
profile = "bmt-964"
period_s = {period_s}

[ozone.gen1]
inputs = {{ {inputs} }}
analyser = "uv.concentration"
analyser_lag_s = {float(bench.supply.generator.analyser.lag_s / speed):.6g}
running = "psu.output_on"
power = "psu.power"
"""
