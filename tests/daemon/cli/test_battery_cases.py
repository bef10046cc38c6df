"""Small files of the kinds that laboratories have, each with its right answer."""

import json
from pathlib import Path

import pytest

FOLDER = Path(__file__).parent / "cases"
CASES = json.loads((FOLDER / "expected.json").read_text())


@pytest.mark.parametrize("case", CASES, ids=[" ".join(case["command"].split()[1:3]).split("/")[-1] for case in CASES])
def test_a_laboratorys_file_gets_the_right_answer(prognosd, request, monkeypatch, case):
    monkeypatch.chdir(FOLDER)
    data = request.getfixturevalue("public_data") if "{public_data}" in case["command"] else None
    status, out, err = prognosd(*(word.format(public_data=data) for word in case["command"].split()), "--json")
    rows = [json.loads(line) for line in out.splitlines()]
    if "refused" in case:
        assert (status, rows) == (2, [])
        assert case["refused"] in err
        return
    assert status == 0, err
    if "capacities" in case:
        assert len(rows) == len(case["capacities"]), [row["capacity_ah"] for row in rows]
        for row, capacity in zip(rows, case["capacities"], strict=True):
            assert capacity is None or (row["valid"] and row["capacity_ah"] == pytest.approx(capacity, rel=0.015)), row
    for row, expected in zip(rows, case["rows"], strict=True) if "rows" in case else ():
        for name, value in expected.items():
            assert value[0] <= row[name] <= value[1] if isinstance(value, list) else row[name] == value, (name, row)
