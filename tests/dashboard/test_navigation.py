"""Signing in, and the properties that every page has."""

import pytest
from playwright.sync_api import expect

from tests.dashboard.browser_tab import READ_TOKEN, TOKEN

WRITING_CONTROLS = {
    "": "New collection",
    "sample/images?folder=cat": "Import fields",
    "sample/duplicates": "Look for duplicates",
    "sample/codebook": "Change settings",
    "sample/studies": "Set up: Evaluate methods",
}
PAGES = [*WRITING_CONTROLS, "sample/search", "sample/add", "sample/jobs"]


def open_page(tab, route_path):
    tab.page.evaluate("document.querySelector('main')?.replaceChildren()")
    tab.open_route(route_path)
    tab.page.locator("h1").wait_for(state="attached")


def test_signing_in_opens_the_requested_page(new_tab):
    tab = new_tab(token=None)
    tab.expected_errors.append(401)
    tab.open_route("sample/jobs")
    for token, expected_text in (("wrong", "not a token of this server"), (TOKEN, "Workers")):
        tab.page.get_by_label("Token").fill(token)
        tab.check_accessibility()
        tab.click_button("Sign in")
        tab.expect_text(expected_text)
    assert TOKEN not in tab.page.evaluate("JSON.stringify([localStorage, document.cookie, location.href])")
    tab.click_button("Sign out")
    tab.expect_text("This server needs a token")


def test_an_expired_session_shows_the_sign_in_page(tab):
    tab.expected_errors.append(401)
    open_page(tab, "sample/jobs")
    tab.page.context.clear_cookies()
    tab.expect_text("This server needs a token")


def test_a_read_only_session_can_search_and_has_no_write_controls(new_tab):
    tab = new_tab(READ_TOKEN)
    for route_path, control in WRITING_CONTROLS.items():
        open_page(tab, route_path)
        expect(tab.get_button(control)).to_have_count(0)
    expect(tab.page.get_by_role("link", name="Add", exact=True)).to_have_count(0)
    tab.search_for({"name": tab.list_image_names("sample")[0]})
    tab.click_button(tab.get_tile_names(".matches")[0])
    tab.expect_text("Find similar")
    expect(tab.get_button("Delete")).to_have_count(0)


@pytest.mark.parametrize(("width", "scheme"), [(1280, "light"), (360, "dark")])
def test_every_page_fits_the_viewport_is_accessible_and_contacts_no_other_host(
    new_tab, base_url, width, scheme
):
    tab = new_tab(viewport={"width": width, "height": 720}, color_scheme=scheme)
    requested_urls = []
    tab.page.on("request", lambda request: requested_urls.append(request.url))
    for route_path in PAGES:
        open_page(tab, route_path)
        if route_path in WRITING_CONTROLS:
            expect(tab.get_button(WRITING_CONTROLS[route_path])).to_be_visible()
        tab.check_accessibility()
        assert tab.page.evaluate("document.documentElement.scrollWidth") <= width, route_path
    assert all(url.startswith(f"{base_url}/") for url in requested_urls)


def test_a_failed_request_can_be_retried(tab):
    tab.expected_errors.append("ERR_CONNECTION_REFUSED")
    tab.page.route("**/facets", lambda route: route.abort("connectionrefused"), times=1)
    tab.open_route("sample/images")
    tab.expect_text("The server does not answer")
    tab.click_button("Try again")
    tab.expect_text("300 images")
