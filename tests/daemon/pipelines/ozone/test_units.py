import pytest

from config.errors import ConfigError
from config.units import conversion, name_and_unit
from daemon.pipelines.ozone.units import OzoneRate
from models.softsensor.model import Units


@pytest.mark.parametrize(
    ("flow", "flow_unit", "concentration", "unit", "kg_per_h"),
    [
        (20, "Nm3/h", 150, "g/Nm3", 3.0),
        (20, "NM³/HR", 150, "g/Nm^3", 3.0),
        (100, "Nl/min", 150, "g/Nm³", 0.9),
        (100, "SLPM", 150, "mg/NL", 0.9),
        (10, "scfm", 100, "g/Nm3", 1.583),
        (30, "kg/h", 10, "wt%", 3.0),
        (28.58, "kg/hr", 150, "g/Nm3", 3.0),
        (20, "Nm3/h", 10, "% w/w", 2.858),
        (20, "m3/h", 150, "g/m3", 3.0),
        (20, "Nm3/h", 150, "g/m3", None),
        (20, "Nm3/h", 150, "ppm", None),
        (20, None, 150, "g/Nm3", None),
    ],
)
def test_kilograms_per_hour(flow, flow_unit, concentration, unit, kg_per_h):
    rate = OzoneRate(("water_flow", "flow"), Units(("m3/h", flow_unit), unit, "KW"))
    assert rate.kg_per_h([5, flow], concentration) == (kg_per_h and pytest.approx(kg_per_h, rel=1e-3))
    assert (rate.unknown is None) == (kg_per_h is not None)
    if kg_per_h:
        assert rate.concentration([5, flow], kg_per_h) == pytest.approx(concentration, rel=1e-3)
        assert rate.kwh_per_kg([5, flow], concentration, 24) == pytest.approx(24 / kg_per_h, rel=1e-3)


@pytest.mark.parametrize(("old", "new"), [("mPa", "MPa"), ("barg", "bara"), ("g/m3", "g/Nm3"), ("mW", "MW")])
def test_units_that_only_look_alike_are_not_converted(old, new):
    with pytest.raises(ConfigError):
        conversion(old, new)


def test_units_in_headers():
    assert name_and_unit("Flow (Nm3/h)") == ("Flow", "Nm3/h")
    assert name_and_unit("Pressure [bar(g)]") == ("Pressure", "bar(g)")
    assert name_and_unit("Flow (line 2)") == ("Flow (line 2)", None)
    assert conversion("bar (g)", "kPa")(1) == 100
