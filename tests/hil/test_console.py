"""The console in Chromium and Firefox, against the real daemon."""

import json
import re
import signal
from types import SimpleNamespace

import pytest

from daemon.demo.cells import fading_channel
from drivers.sim.bench import Bench
from drivers.sim.cycler import Cycler
from drivers.sim.generator import Generator
from drivers.sim.ozone import Supply
from drivers.sim.sections import cycler_sections, link_section, ozone_sections
from models.library import Library
from models.softsensor.stored import save_model
from tests.daemon.sinks.web.site import request
from tests.hil import browsers
from tests.hil.rig import Daemon, free_port, is_listening, wait_until
from tests.models.softsensor.swept import swept_model

TOKEN = "open-sesame"
MARKUP = "<img src=x onerror=alert(1)>"
ADVICE = """
[ozone.gen1.control]
target = 150.0
target_range = [100, 200]
outputs = { voltage = { point = "psu.voltage_set", min = 3.9, max = 5.2, max_step = 0.05 } }
"""
VIEWS = "", "alarms", "batteries", "batteries/cell1", "ozone/gen1", "devices/uv", "log", "system/daemon"
# A narrow screen scrolls up and down only, and nothing is cut off at its edge.
STICKING_OUT = """[...document.querySelectorAll("#app *")]
    .filter((each) => each.getBoundingClientRect().right > innerWidth + 1 && !each.closest(".u-over"))
    .map((each) => each.outerHTML.slice(0, 80))"""


@pytest.fixture(scope="module")
def plant(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("plant"), free_port()
    with Bench(
        Cycler([fading_channel(number, speed=1, step_s=1) for number in range(2)]), Supply(Generator())
    ) as bench:
        sections = link_section(bench, 5) + cycler_sections(bench, 0.5) + ozone_sections(bench, 0.25) + ADVICE
        daemon = Daemon(
            folder, free_port(), f'[http]\nport = {port}\ntoken_file = "token"\n{sections}', "enabled = false"
        )
        (folder / "token").write_text(TOKEN)
        (folder / "earlier.csv").write_text(
            "cycle,capacity_ah\n" + "".join(f"{n},{2 - n / 200}\n" for n in range(1, 41))
        )
        save_model(Library(daemon.state_dir / "models" / "gen1"), swept_model(), "a sweep", {}, {})
        try:
            daemon.start()
            wait_until(lambda: is_listening(port))
            daemon.cli("send", "import-history", "cell1", folder / "earlier.csv")
            wait_until(lambda: daemon.status()["batteries"]["cell1"]["rul_cycles"], 90)
            yield SimpleNamespace(
                daemon=daemon, bench=bench, port=port, url=f"http://127.0.0.1:{port}/#/", folder=folder
            )
        finally:
            daemon.kill()
    assert "Traceback" not in daemon.log() and TOKEN not in daemon.log()


@pytest.fixture(scope="module", params=["Chromium", "Firefox"])
def browser(request, tmp_path_factory):
    if not getattr(browsers, request.param.upper()):
        pytest.skip(f"{request.param} is not installed")
    with (
        browsers.chromium() if request.param == "Chromium" else browsers.firefox(tmp_path_factory.mktemp("fox")) as tab
    ):
        yield tab


@pytest.fixture
def tab(browser):
    yield browser
    print(browser.text("body"))
    browser.go("about:blank")
    assert not browser.errors


def test_every_view_fits_a_phone_shows_its_numbers_and_keeps_markup_as_text(plant, tab):
    body = json.dumps({"command": "acknowledge", "id": str(id(tab)), "name": MARKUP})
    assert request(plant.port, "/api/commands", "POST", body, Authorization=f"Bearer {TOKEN}")[0] == 400
    tab.open(plant.url + "log", width=360)
    tab.wait_for_text(".log", MARKUP)
    assert "GMT+9" in tab.text(".top time") or "JST" in tab.text(".top time")
    shown = {}
    for view in VIEWS:
        tab.js(f"(window.old = document.querySelector('main h1'), location.hash = '#/{view}')")
        tab.wait(
            "!old.isConnected && document.querySelector('main h1') && !document.body.innerText.includes('Loading')"
        )
        assert tab.js(STICKING_OUT) == [], view
        assert tab.js("document.querySelectorAll('main img').length") == 0
        shown[view] = tab.text(), tab.js("document.querySelectorAll('canvas').length")
    assert "Output loss" in shown["ozone/gen1"][0] and re.search(
        r"gen1 [\w ]+[\d.]+ g/Nm³ .* (%|\N{EN DASH}) gen1", shown[""][0]
    )
    assert all(words in shown["batteries/cell1"][0] for words in ("Life left", "Capacity 1.800 Ah", "Cycles run 40"))
    assert shown["batteries/cell1"][1] and shown["ozone/gen1"][1] == 6
    fetched = tab.js("performance.getEntriesByType('resource').map((each) => each.name)")
    assert all(name.startswith(plant.url.removesuffix("#/")) for name in fetched)


def test_an_update_takes_away_no_selection_scroll_position_typing_or_click(plant, tab):
    tab.open(plant.url + "devices", width=700)
    tab.click("input[type=search]")
    tab.type("si")
    polls = "document.querySelector('td[data-label=Polls] .quantity')"
    tab.wait_for_updates()
    tab.type("m")
    assert tab.js("[document.activeElement.value, location.hash]") == ["sim", "#/devices?q=sim"]

    tab.resize(700, 300)
    selected = tab.js(
        f"(document.activeElement.blur(), getSelection().selectAllChildren({polls}), String(getSelection()))"
    )
    tab.js("scrollTo(0, 120)")
    tab.wait("document.querySelector('[data-held]')")
    tab.wait_for_updates()
    assert tab.js("[String(getSelection()), scrollY]") == [selected, 120]
    tab.js("getSelection().removeAllRanges()")
    tab.wait(f"{polls}.innerText != {selected!r} && !document.querySelector('[data-held]')")

    link = tab.point_at("tbody a", "psu")
    asked = "performance.getEntriesByType('resource').length"
    tab.mouse(link, "down")
    tab.wait(f"{asked} > {tab.js(asked)}")
    tab.mouse(link, "up")
    tab.wait_for_text("h1", "psu")


def test_an_action_needs_the_token_keeps_what_was_typed_and_is_recorded(plant, tab):
    target = 160 if isinstance(tab, browsers.ChromiumTab) else 140
    tab.open(plant.url + "ozone/gen1")
    tab.click(".actions button", "Set the target")
    tab.wait("document.activeElement.name == 'value'")
    tab.type(str(target)[:2])
    tab.wait_for_updates()
    tab.type(f"{str(target)[2]}\twrong\n")
    tab.wait_for_text("dialog [role=alert]", "token is wrong")
    assert plant.daemon.status()["control"]["gen1"]["target"] != target
    tab.js("(document.querySelector('[name=token]').focus(), document.activeElement.select())")
    tab.type(f"{TOKEN}\n")
    tab.wait_for_text(".tiles", f"Target {target}")
    tab.wait_for_text(".log li:first-child", "sent from 127.0.0.1")

    tab.js("location.hash = '#/batteries/cell2'")
    for action in ("Put in a new cell", "Import earlier cycles"):
        tab.click(".actions button", action)
        tab.wait("document.querySelector('dialog[open]')")
        if "Import" in action:
            tab.choose_file("[type=file]", plant.folder / "earlier.csv")
        tab.click("dialog .primary")
        tab.wait("!document.querySelector('dialog')")
    tab.wait_for_text(".tiles", "Cycles run 40")
    tab.click(".top button", "Lock")
    tab.wait("sessionStorage.length == 0")


def test_nothing_looks_live_while_an_instrument_or_the_daemon_is_silent(plant, tab):
    tab.open(plant.url + "ozone/gen1")
    tab.wait_for_text(".tile:first-child", "g/Nm³")
    plant.bench.supply.offline = plant.bench.analyser.offline = True
    try:
        tab.wait_for_text(".title", "No estimate psu is offline uv is offline")
        wait_until(lambda: "psu gives no readings" in request(plant.port, "/api/alarms")[1])
        tab.wait_for_text("#verdict", "fault")
        tiles = dict(zip(tab.texts(".tile dt"), tab.texts(".tile .quantity"), strict=True))
        assert not any(character.isdigit() for name in tiles.keys() - {"Target"} for character in tiles[name])
        assert "estimating" not in tab.text(".values")
    finally:
        plant.bench.supply.offline = plant.bench.analyser.offline = False
    tab.js("location.hash = '#/devices/psu'")
    tab.wait_for_text(".log", "Instrument offline: raised")

    tab.wait_for_text(".title", "Online")
    assert plant.daemon.stop(signal.SIGTERM) == 0
    tab.wait_for_text("#stale", "has not answered since")
    assert tab.text("#verdict") == "Not live"
    assert tab.js("getComputedStyle(document.querySelector('main')).filter") == "grayscale(1)"
    plant.daemon.start()
    tab.wait("!document.querySelector('#stale')")
