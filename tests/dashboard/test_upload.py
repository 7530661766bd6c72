import zipfile

from playwright.sync_api import expect

from tests.dashboard.browser_tab import build_jpeg

PARTS_ROUTE = "**/jobs/*/parts"


def locate_counts(tab):
    """Locate the added, unchanged, skipped and failed counts of the latest import."""
    return tab.page.locator(".import").first.locator(".counts dd")


def test_a_dropped_directory_is_added_and_a_failed_file_is_explained(tab, tmp_path):
    (tmp_path / "trip").mkdir()
    (tmp_path / "trip/beach.jpg").write_bytes(build_jpeg(1))
    (tmp_path / "broken.jpg").write_bytes(build_jpeg(2)[:100])
    (tmp_path / "notes.txt").write_text("not a picture")
    with zipfile.ZipFile(tmp_path / "old.zip", "w") as archive:
        archive.writestr("scan.jpg", build_jpeg(3))
    tab.open_route()
    tab.click_button("New collection")
    tab.page.get_by_label("Name").fill("dropped")
    tab.click_button("Create")
    tab.expect_text("Drop files")
    tab.drop_files(tmp_path)

    tab.expect_text("Finished")
    expect(locate_counts(tab)).to_have_text(["2", "0", "1", "1"])
    expect(tab.page.locator(".problems li", has_text="broken.jpg")).to_contain_text("truncated")
    tab.check_accessibility()
    problems = tab.download_csv_rows(lambda: tab.click_button("Download this list"))
    assert {row["name"]: row["status"] for row in problems} == {
        "broken.jpg": "failed",
        "notes.txt": "skipped",
    }
    with tab.page.expect_response("**/seal"):
        tab.click_button("Retry")
    tab.expect_text("Finished")
    expect(locate_counts(tab)).to_have_text(["2", "0", "1", "1"])
    tab.page.get_by_role("link", name="Browse the images").click()
    assert tab.get_tile_names("main") == ["old.zip/scan.jpg", "trip/beach.jpg"]


def test_files_that_the_collection_has_are_not_sent_again(tab):
    tab.add_images("again", {"a.jpg": build_jpeg(1), "b.jpg": build_jpeg(2)})
    tab.page.evaluate(
        """() => {
            const send = XMLHttpRequest.prototype.send;
            XMLHttpRequest.prototype.send = function (form) {
                window.sent = form.getAll("file").map((file) => file.name);
                send.call(this, form);
            };
        }"""
    )
    tab.select_files({"a.jpg": build_jpeg(1), "b.jpg": build_jpeg(2), "c.jpg": build_jpeg(3)})
    expect(locate_counts(tab)).to_have_text(["1", "2", "0", "0"])
    assert tab.page.evaluate("sent") == ["c.jpg"]


def test_an_upload_retries_a_transient_error_and_resumes_after_a_permanent_one(tab):
    tab.expected_errors += [503, 507]
    for status, message in ((507, "the disk is full"), (503, "the broker is away")):
        response = {"status": status, "json": {"error": {"code": "x", "message": message}}}
        tab.page.route(PARTS_ROUTE, lambda route, _, response=response: route.fulfill(**response), times=1)
    tab.call_api("PUT", "/collections/resumed")
    tab.open_route("resumed/add")
    tab.select_files({"a.jpg": build_jpeg(1)})
    tab.expect_text("The disk is full")
    tab.click_button("Retry")
    tab.expect_text("Finished")
    assert tab.list_image_names("resumed") == ["a.jpg"]


def test_a_cancelled_upload_of_several_parts_can_be_started_again(tab):
    files = {f"{index:03}.jpg": build_jpeg(index, 32, 32) for index in range(140)}
    tab.page.route(PARTS_ROUTE, lambda route: None, times=1)
    tab.call_api("PUT", "/collections/cancelled")
    tab.open_route("cancelled/add")
    with tab.page.expect_response(PARTS_ROUTE):
        tab.select_files(files)
    tab.click_button("Cancel")
    tab.expect_text("Cancelled")
    tab.click_button("Retry")
    tab.expect_text("Finished")
    assert tab.list_image_names("cancelled") == list(files)
