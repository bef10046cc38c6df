"""What the console says of a simulated plant, through the real pipelines."""

import csv
from itertools import pairwise
from types import SimpleNamespace

import pytest

from daemon.core.alarms import AlarmRule
from daemon.core.ports import Reporter
from daemon.pipelines.battery.display import DISPLAY
from daemon.pipelines.battery.kind import ImportHistory
from tests.daemon.pipelines.battery.lab import write_table
from tests.daemon.pipelines.ozone.control.loop import Loop
from tests.daemon.sinks.web.site import Site

GEN1 = "subject/ozone/gen1"


def look(loop, *paths):
    with Site(loop.engine) as site:
        return [site.view(path) for path in paths]


def values_in(subject):
    shown = [*subject["figures"], *(value for section in subject["sections"] for value in section["values"])]
    return {style["key"]: value for style, value, *_ in shown}


def is_calm(overview):
    return not (overview["frame"]["severities"] or overview["frame"]["to_watch"])


@pytest.fixture
def loop(tmp_path):
    running = Loop(tmp_path)
    running.run(200)
    return running


def lose_output(loop):
    loop.plant.loss = 0.3


def freeze_analyser(loop):
    loop.plant.analyser.frozen = True


def overrule_control(loop):
    loop.setpoints["voltage"] = 4.0


@pytest.mark.parametrize(
    ("befall", "seconds", "code"),
    [
        (lose_output, 500, "output_loss"),
        (freeze_analyser, 500, "analyser_fault"),
        (overrule_control, 60, "control_held"),
    ],
)
def test_the_first_screen_is_calm_only_while_all_is_well(loop, befall, seconds, code):
    assert is_calm(*look(loop, "overview"))
    befall(loop)
    loop.run(seconds)
    (overview,) = look(loop, "overview")
    alarms = {alarm["code"]: alarm for alarm in overview["alarms"]}
    assert not is_calm(overview) and "check" in alarms[code]["message"].lower() and "_" not in alarms[code]["title"]


def test_with_the_instruments_offline_nothing_of_the_estimate_stays_up(loop):
    leftovers = "ozone.estimate", "ozone.measured", "ozone.loss", "ozone.recent_error", "ozone.state"
    (before,) = look(loop, GEN1)
    assert before["state"] == "Running" and None not in [values_in(before)[key] for key in leftovers]
    loop.silent = {"psu", "uv"}
    loop.run(15)
    after, overview = look(loop, GEN1, "overview")
    assert after["state"] == "No estimate" and not any(values_in(after).get(key) for key in leftovers)
    assert not is_calm(overview)


def test_a_restart_keeps_the_charts_and_the_stop_is_a_gap_in_them(loop):
    began = loop.now.wall - 200
    loop.now = type(loop.now)(loop.now.wall + 3600, loop.now.mono + 3600)
    loop.restart()
    loop.run(25)
    whole, part, versions = look(
        loop, f"{GEN1}/charts", f"{GEN1}/charts?from={began + 50}&to={began + 100}", f"{GEN1}/versions"
    )
    times, estimates = whole["charts"][0]["lines"]["estimate"]
    assert times[0] < began + 20 and times[-1] > loop.now.wall - 11 and times == sorted(times)
    assert [estimate for wall, estimate in zip(times, estimates, strict=True) if 300 < wall - began < 3700] == [None]
    assert part["charts"][0]["lines"]["estimate"][1] == pytest.approx([150] * 5, abs=15)
    assert [chart["title"] for chart in part["charts"]][-2:] == ["Voltage", "Frequency"]
    assert versions["live"] == versions["versions"][0]["version"] == 1


def test_ninety_days_are_thinned_and_a_download_has_every_row_of_its_range(loop):
    loop.history.write(
        """WITH RECURSIVE steps(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM steps WHERE n < 90 * 288)
        INSERT INTO ozone_concentrations (generator, time, estimate, low, high)
        SELECT name, 1.8e9 - 300 * n, value - n / 288, 0, 200 FROM steps,
            (SELECT 'gen1' AS name, 100 AS value UNION SELECT 'other', 999)"""
    )
    with Site(loop.engine) as site:
        times, estimates = site.view(f"{GEN1}/charts?to=1799999999")["charts"][0]["lines"]["estimate"]
        text = site.request(f"/view/{GEN1}/concentrations.csv?from={1.8e9 - 3 * 86400}&to=1799999999")[1]
    assert 300 < len(times) <= 502
    assert estimates == pytest.approx([100.5 - (1.8e9 - wall) / 86400 for wall in times], abs=0.6)
    assert [row["generator"] for row in csv.DictReader(text.splitlines())] == ["gen1"] * 3 * 288


def test_the_log_goes_back_to_the_start_and_tells_of_each_alarm_once(site, lab):
    reporter, rule = Reporter(site.engine.ports, "batteries/a"), AlarmRule("wrong_sign", "fault", "Wrong")

    async def happen():
        for number in range(70):
            lab.mono += 2
            reporter.event("noted", f"=event {number}")
            reporter.check(rule, None if number % 2 else "it is wrong")
        lab.history.commit()

    site.call(happen())
    pages = [site.view("log?source=batteries/a")]
    while older := pages[-1]["older"]:
        pages.append(site.view(f"log?source=batteries/a&before={older!r}"))
    kinds = [entry["kind"] for page in pages for entry in page["entries"]]
    assert len(pages) > 2 and (kinds.count("noted"), kinds.count("raised"), len(kinds)) == (70, 35, 140)
    assert len(site.view("log?q=EVENT+6")["entries"]) == 11
    assert "'=event 69" in site.request("/view/subject/batteries/a/events.csv")[1]


def test_the_next_to_fail_by_date_comes_first_and_an_overdue_cell_before_it():
    def glance(left, date, **fields):
        known = {"age": 100, "eol_age": left and 100 + left, "rul_high": left, "eol_date": date, "warnings": []}
        known |= {"capacity_ah": 1.5, "eol_ah": 1.4, "activity": "charging", "age_unit": "cycles"}
        blank = dict.fromkeys(("reason", "basis", "last_cycle_reason"))
        return DISPLAY.glance({"batteries": SimpleNamespace(**blank | known | fields)})

    overdue, quick, slow = glance(None, None, capacity_ah=1.39), glance(300, "2027-02-01"), glance(20, "2027-06-01")
    in_order = [overdue, quick, slow, glance(50, None), glance(None, None)]
    assert all(first.order < second.order for first, second in pairwise(in_order))
    assert not any(each.is_finished for each in in_order)


def test_a_list_parts_finished_cells_from_the_rest_and_can_be_searched_sorted_and_paged(lab):
    lab.start([f"c{n}" for n in range(1, 61)])
    for name, fade in (("c7", 0.02), ("c8", 0.005), ("c9", 0.01)):
        table = write_table(lab.folder / f"{name}.csv", [2 - fade * n for n in range(30)])
        assert lab.send(ImportHistory, name, file=str(table)).ok
    with Site(lab.wait(3).engine) as site:

        def names(query):
            return [row["name"] for row in site.view(f"list/batteries?{query}")["rows"]]

        assert names("")[:2] == ["c9", "c8"] and names("show=finished") == ["c7"]
        assert names("sort=name&page=2") == [f"c{n}" for n in range(52, 61)]
        assert names("show=all&sort=-batteries.capacity_ah")[:3] == ["c8", "c9", "c7"]
        assert names("q=C5+no+data&sort=-name") == [*(f"c{n}" for n in range(59, 49, -1)), "c5"]
        assert site.view("overview")["tables"][0]["finished"] == 1
        cell = site.view("subject/batteries/c9")
        assert values_in(cell)["batteries.capacity_ah"] == pytest.approx(1.71) and not cell["is_live"]
        chart = site.view("subject/batteries/c9/charts?from=11")["charts"][0]
        assert chart["lines"]["history"][0] == list(range(11, 31)) and chart["lines"]["low"][0] and chart["threshold"]
        assert len(site.request("/view/subject/batteries/c9/cycles.csv")[1].splitlines()) == 31


def test_many_alarms_of_one_kind_do_not_push_another_off_the_first_screen(lab):
    ports = lab.start("abcdefgh").engine.ports
    for name, code in [*((name, "knee") for name in "abcdefgh"), ("h", "abnormal")]:
        lab.mono += 1
        Reporter(ports, f"batteries/{name}").check(AlarmRule(code, "warning", code), "look at it")
    with Site(lab.engine) as site:
        overview = site.view("overview")
    assert [alarm["code"] for alarm in overview["alarms"]] == ["knee", "abnormal", *["knee"] * 4]
    assert overview["total"] == 9
