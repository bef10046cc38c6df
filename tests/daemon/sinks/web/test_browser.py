import shutil

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect, sync_playwright

from daemon.pipelines.battery.kind import BatteryStatus
from tests.daemon.sinks.web import plant

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


def test_without_javascript_it_shows_which_cell_fails_first_and_why_a_device_is_offline(site, browser):
    with browser.new_page(java_script_enabled=False) as page:
        page.goto(site.url)
        assert page.locator("#cells tbody th").all_inner_texts() == ["weak", "cell0", "new"]
        assert page.locator("#cells tbody tr").first.inner_text().split()[:5] == ["weak", "12", "7", "to", "21"]
        assert f"unexpected reply {plant.MARKUP}" in page.locator("#devices tbody tr").first.inner_text()
        assert f"Fault devices/uv offline: offline {plant.MARKUP}" in page.locator("#alarms li").first.inner_text()
        assert page.locator("img").count() == 0
        for mark in ("history", "band", "threshold", "estimate", "measured", "retraining"):
            assert page.locator(f"path.{mark}").first.get_attribute("d")
        page.get_by_role("link", name="cell0").click()
        expect(page.locator("#cells figcaption")).to_have_text(["cell0: capacity in Ah, by cycle"])


def test_it_refreshes_itself_from_its_own_server_and_says_when_it_is_stale(site, browser):
    with browser.new_page() as page:
        requests, errors = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.clock.install()
        page.goto(site.url)
        site.status = replace(site.status, parts=site.status.parts | {BatteryStatus: [plant.cell("weak", 11)]})
        page.clock.run_for(3000)
        expect(page.locator("#cells td.key")).to_have_text(["11"])
        expect(page.get_by_role("alert")).to_be_hidden()
        site.stop()
        page.clock.run_for(12_000)
        expect(page.get_by_role("alert")).to_contain_text("not answered since 2027-01-15 08:00:00 UTC")
        site.start()
        page.clock.run_for(3000)
        expect(page.get_by_role("alert")).to_be_hidden()
        assert all(url.startswith(site.url) for url in requests)
        assert not errors


def test_256_cells_fit_a_phone_and_the_list_keeps_its_place_through_a_refresh(site, browser):
    site.status = plant.status(cells=256)
    with browser.new_page(viewport={"width": 375, "height": 700}) as page:
        page.clock.install()
        page.goto(site.url)
        assert page.locator("html").evaluate("html => html.scrollWidth") == 375
        assert page.locator("#cell-list").evaluate("list => list.scrollWidth == list.clientWidth")
        page.locator("#cell-list").evaluate("list => list.scrollTo(0, 900)")
        site.status = replace(site.status, site="refreshed")
        page.clock.run_for(3000)
        expect(page.locator("h1")).to_have_text("refreshed")
        assert page.locator("#cell-list").evaluate("list => list.scrollTop") == 900
