import pytest

from tests.released.compare import compare
from tests.released.scenario import PARTS, released

CYCLES = "batteries/cell1/cycle"


@pytest.mark.parametrize("part", PARTS)
def test_added_fields_and_topics_are_no_difference(part):
    new = released(part)
    new["published"]["events"][0]["severity"] = "info"
    new["published"]["alarms"] = [{"at": 1}]
    assert compare(released(part), new) == []


@pytest.mark.parametrize(("factor", "lines"), [(1 + 1e-7, 0), (1 + 1e-5, 1)])
def test_a_number_may_move_by_one_part_in_a_million(factor, lines):
    new = released("battery")
    new["published"][CYCLES][3]["capacity_ah"] *= factor
    assert len(compare(released("battery"), new)) == lines
    assert compare(released("battery"), new, ignore=[f"{CYCLES}.capacity_ah"]) == []


def test_a_lost_message_a_lost_field_and_an_added_row_are_one_line_each():
    new = released("battery")
    del new["published"][CYCLES][3]
    del new["published"]["replies"][0]["ok"]
    new["written"].append({"at": 5, "point": "cycler.voltage1", "value": 1})
    lost, field, added = compare(released("battery"), new)
    assert lost.startswith(f"{CYCLES}: missing") and field.endswith("ok is gone") and added.startswith("written: extra")
