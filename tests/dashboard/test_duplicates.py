"""Reviewing and deleting copies."""

import pytest
from playwright.sync_api import expect

from tests.dashboard.browser_tab import build_jpeg
from tests.photos import encode_image
from tests.search.verify.documents import draw_invoice
from tests.search.verify.scenes import draw_textured_scene

PHOTO = draw_textured_scene(0, 320, 240)
ORIGINAL, CROP = encode_image(PHOTO), encode_image(PHOTO[12:, 16:])


def find_duplicates(tab, collection, files, fields=None):
    tab.call_api("PUT", f"/collections/{collection}")
    tab.open_route(f"{collection}/add")
    tab.page.get_by_label("Skip duplicates").uncheck()
    tab.select_files(files)
    tab.expect_text("Finished")
    if fields:
        tab.call_api("POST", f"/collections/{collection}/fields", data=fields.encode())
    tab.open_route(f"{collection}/duplicates")
    tab.click_button("Look for duplicates")
    return tab.get_tile_names(".group")


def test_bulk_selection_deletes_copies_and_never_similar_images(tab):
    invoices = {f"{text}.png": encode_image(draw_invoice(text), "PNG") for text in ("1056", "1066")}
    files = {"a-crop.jpg": CROP, "p01 - Copy.jpg": ORIGINAL, "p01.jpg": ORIGINAL, **invoices}
    shown = find_duplicates(tab, "copies", files, "name,place\na-crop.jpg,Oslo\n")
    assert shown == ["p01.jpg", "p01 - Copy.jpg", "a-crop.jpg"]
    expect(tab.page.locator(".group .badge")).to_have_text(["Keep", "Identical file", "Reduced copy"])

    tab.page.get_by_label("Show similar images").check()
    assert tab.get_tile_names(".group.similar") == list(invoices)
    expect(tab.page.locator(".group.similar input")).to_have_count(0)
    tab.click_button("Select the copies in every group shown")
    tab.check_accessibility()
    tab.click_button("Delete")
    tab.click_button("Delete 2 images")

    tab.expect_text("0 groups of copies, 1 of similar images")
    assert tab.list_image_names("copies") == [*invoices, "p01.jpg"]
    assert tab.list_image_names("copies", where="place=Oslo") == ["p01.jpg"]


def test_a_conflicting_value_is_shown_and_is_discarded_only_on_request(tab):
    fields = "name,place\na.jpg,Oslo\nb.jpg,Bergen\n"
    find_duplicates(tab, "conflicts", {"a.jpg": ORIGINAL, "b.jpg": CROP}, fields)
    tab.expect_text("b.jpg has place “Bergen”, but the image to keep has “Oslo”.")
    tab.click_button("Select the copies in every group shown")
    expect(tab.page.get_by_label("Select b.jpg")).not_to_be_checked()

    tab.page.get_by_label("Select b.jpg").check()
    tab.click_button("Delete")
    tab.click_button("Delete 1 image")
    tab.expect_text("1 image was not deleted")
    expect(tab.page.get_by_label("Select b.jpg")).not_to_be_checked()

    tab.page.get_by_label("Select b.jpg").check()
    tab.click_button("Delete")
    tab.page.get_by_label("Discard 1 conflicting value").check()
    tab.click_button("Delete 1 image")
    tab.expect_text("No duplicates")
    assert tab.list_image_names("conflicts") == ["a.jpg"]


@pytest.mark.parametrize("control", ["selection", "details"])
def test_an_open_page_cannot_delete_the_last_copy(tab, control):
    collection = f"stale-{control}"
    find_duplicates(tab, collection, {"a.jpg": ORIGINAL, "b.jpg": ORIGINAL, "other.jpg": build_jpeg(1)})
    tab.click_button("Select the copies" if control == "selection" else "b.jpg")
    tab.call_api("POST", f"/collections/{collection}/images/remove", data={"names": ["a.jpg"]})

    tab.click_button("Delete")
    tab.click_button("Delete 1 image")

    tab.expect_text("b.jpg: not a verified copy now")
    assert tab.list_image_names(collection) == ["b.jpg", "other.jpg"]
