"""The guides' commands and configs do what the guides say."""

import json

import pytest

from tests.hil.guide_runner import Guide, first_missing


def test_the_runner_allows_other_numbers_but_not_other_words_or_order():
    printed = "rows  4,320\nmae   1.2e-3\nfit_for  estimate, loss"
    assert first_missing(["rows 12", "...", "", "fit_for estimate..."], printed) is None
    assert first_missing(["rows 12", "fit_for -"], printed) == "fit_for -"
    assert first_missing(["mae 1", "rows 12"], printed) == "rows 12"


@pytest.mark.timeout(400)
def test_the_ozone_guide(tmp_path, broker):
    with Guide("guide-ozone.md", tmp_path, broker.port) as guide:
        guide.follow()
    message = next(json.loads(text) for command, text in guide.printed.items() if "gen1/concentration" in command)
    assert message["estimate"] == pytest.approx(150, rel=0.05)
    with (tmp_path / "replay.txt").open() as rows:
        header, *_, last = (row.split() for row in rows)
    assert float(last[header.index("loss")]) == pytest.approx(0.08 * 7 * 24 / 100, abs=0.01)


@pytest.mark.timeout(400)
def test_the_instrument_guide(tmp_path):
    with Guide("guide-instrument.md", tmp_path) as guide:
        guide.follow()
