"""The OpenAPI viewer at /docs. A content security policy violation is a console error, which fails a test."""

from playwright.sync_api import expect

from tests.dashboard.browser_tab import TOKEN


def test_the_viewer_lists_every_operation_and_contacts_no_other_host(new_tab, base_url):
    tab, requested_urls = new_tab(token=None), []
    tab.page.on("request", lambda request: requested_urls.append(request.url))
    paths = tab.call_api("GET", "/openapi.json")["paths"]

    tab.page.goto("/docs")
    expect(tab.page.locator(".opblock")).to_have_count(sum(map(len, paths.values())))
    tab.page.locator("#operations-Search-search .opblock-summary-control").click()
    tab.expect_text("Request body")

    tab.click_button("Authorize")
    tab.page.get_by_label("auth-bearer-value").fill(TOKEN)
    tab.page.keyboard.press("Enter")
    tab.page.locator(".close-modal").click()
    operation = tab.page.locator("#operations-Collections-list_collections")
    operation.locator(".opblock-summary-control").click()
    operation.get_by_role("button", name="Try it out").click()
    operation.get_by_role("button", name="Execute").click()
    expect(operation.locator(".live-responses-table")).to_contain_text('"sample"')

    assert [url for url in requested_urls if not url.startswith(f"{base_url}/")] == []
