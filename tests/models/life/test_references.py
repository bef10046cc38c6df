import pytest

from models.life.forecast import ForecastSettings, forecast
from tests.models.life.curves import fade, fit_references, history

AUTO = ForecastSettings()
YOUNG = history(fade(510, 150, knee=0.9))


@pytest.fixture(scope="module")
def model():
    return fit_references([history(fade(life, knee=0.9)) for life in range(400, 601, 25)])


def test_references_foresee_a_knee_and_narrow_the_interval(model):
    result, alone = forecast(YOUNG, AUTO, model), forecast(YOUNG, AUTO)
    assert result.method == "auto:references"
    assert result.eol_cycle == pytest.approx(510, rel=0.05)
    assert result.rul_high - result.rul_low < (alone.rul_high - alone.rul_low) / 4


@pytest.mark.parametrize(("life", "knee"), [(120, 0.7), (150, 0), (500, 0), (2500, 0.5)])
def test_a_cell_unlike_its_references_falls_back_on_its_own_curve(model, life, knee):
    result = forecast(history(fade(life, round(0.7 * life), knee)), AUTO, model)
    assert result.method == "auto:unlike-references"
    assert result.rul_low <= life - result.cycle <= result.rul_high


def test_one_reference_gives_a_wider_interval_than_many(model):
    one = forecast(YOUNG, AUTO, fit_references([history(fade(500, knee=0.9))]))
    many = forecast(YOUNG, AUTO, model)
    assert one.rul_high - one.rul_low > 1.5 * (many.rul_high - many.rul_low)


def test_references_that_have_not_failed_count():
    unfailed = fit_references([history(fade(life, 1400)) for life in (1900, 2000, 2100)])
    cell = history(fade(2050, 500))
    assert forecast(cell, AUTO, unfailed).eol_cycle == pytest.approx(2050, rel=0.08)
    assert forecast(cell, AUTO).eol_cycle != pytest.approx(2050, rel=0.2)


def test_references_stopped_before_their_knee_do_not_hide_it():
    failed = [history(fade(life, knee=0.5)) for life in (450, 550)]
    stopped = [history(fade(life, 385, knee=0.5)) for life in range(480, 521, 5)]
    model = fit_references(failed + stopped)
    assert len(model.names) == 11
    assert forecast(history(fade(502, 300, knee=0.5)), AUTO, model).eol_cycle == pytest.approx(502, rel=0.04)


def test_references_that_have_hardly_aged_or_were_never_alive_give_no_model():
    useless = [history(fade(500, 50)), history(fade(500, 5)), history([1.0] * 50), history([])]
    assert fit_references(useless) is None
    assert fit_references([]) is None
