from urllib.parse import parse_qs, urlsplit

from playwright.sync_api import expect

from tests.dashboard.browser_tab import build_file_payload, build_jpeg

MARKUP = "<img src=x onerror=alert(1)>"


def capture_listing(tab, action):
    """Run `action`, and return the images of the listing that it requests."""
    with tab.page.expect_response("**/images?*") as response_info:
        action()
    return response_info.value.json()["images"]


def test_sort_folder_and_histogram_narrow_the_gallery_and_survive_a_reload(tab):
    capture_listing(tab, lambda: tab.open_route("sample/images"))
    tab.expect_text("scikit-image")
    capture_listing(tab, lambda: tab.page.get_by_label("Sort").select_option(label="Most complex first"))
    bins = tab.call_api("GET", "/collections/sample/facets")["complexity"]
    bars = tab.page.locator(".histogram button")
    images = capture_listing(tab, lambda: bars.nth(4).drag_to(bars.nth(9)))
    assert len(images) == sum(item["images"] for item in bins[4:10])
    expect(tab.page.locator(".histogram [aria-pressed=true]")).to_have_count(6)
    complexities = [image["complexity"] for image in images]
    assert complexities == sorted(complexities, reverse=True)

    bars.nth(4).press("Enter")
    tab.page.keyboard.press("ArrowRight")
    tab.page.keyboard.press("Shift+Enter")
    expect(tab.page.locator(".histogram [aria-pressed=true]")).to_have_count(2)
    bars.nth(9).press("Shift+Enter")

    folder = images[0]["name"].partition("/")[0]
    capture_listing(tab, lambda: tab.page.get_by_label("Folder").select_option(folder))
    tab.page.reload()
    expected = [image["name"] for image in images if image["name"].startswith(f"{folder}/")]
    assert tab.get_tile_names("main") == expected
    tab.check_accessibility()
    assert [
        row["name"] for row in tab.download_csv_rows(tab.page.get_by_text("Export CSV").click)
    ] == expected


def test_scrolling_100_000_images_renders_and_fetches_only_nearby_tiles(tab):
    cursors, thumbnail = [], build_jpeg(0, 16, 16)

    def serve_image_page(route):
        start = int(parse_qs(urlsplit(route.request.url).query).get("cursor", [0])[0])
        cursors.append(start)
        images = [{"name": f"{index}.jpg"} for index in range(start, start + 200)]
        route.fulfill(json={"images": images, "total": 100_000, "next_cursor": str(start + 200)})

    tab.page.route("**/images?*", serve_image_page)
    tab.page.route("**/thumbnail?*", lambda route: route.fulfill(body=thumbnail))
    tab.open_route("sample/images")
    tab.expect_text("100,000 images")
    assert cursors == [0]
    tab.page.wait_for_function(
        """() => {
            const tile = document.querySelector(".image-button");
            return parseInt(tile?.ariaLabel) > 1000 || scrollTo(0, document.body.scrollHeight);
        }"""
    )
    indices = [int(name.removesuffix(".jpg")) for name in tab.get_tile_names("main")]
    assert indices == list(range(indices[0], indices[0] + len(indices)))
    assert len(indices) < 100
    assert cursors == list(range(0, 200 * len(cursors), 200))
    assert len(cursors) < 10


def test_images_and_then_the_collection_are_deleted_only_after_a_confirmation(tab):
    tab.add_images("obsolete", {f"{letter}.jpg": build_jpeg(seed) for seed, letter in enumerate("abcd")})
    tab.open_route("obsolete/images")
    tab.page.get_by_label("Select a.jpg").check()
    tab.page.get_by_label("Select c.jpg").click(modifiers=["Shift"])
    tab.click_button("Delete")
    tab.check_accessibility()
    tab.click_button("Cancel")
    assert len(tab.list_image_names("obsolete")) == 4
    tab.click_button("Delete")
    tab.click_button("Delete 3 images")
    expect(tab.page.locator(".tile")).to_have_count(1)
    assert tab.list_image_names("obsolete") == tab.get_tile_names("main") == ["d.jpg"]

    tab.open_route()
    tab.click_button("Delete collection: obsolete")
    for typed, expected_text in (("other", "not the collection’s name"), ("obsolete", "New collection")):
        tab.page.get_by_label("to confirm").fill(typed)
        tab.page.keyboard.press("Enter")
        tab.expect_text(expected_text)
    expect(tab.page.locator("dialog")).to_have_count(0)
    assert "obsolete" not in [item["name"] for item in tab.call_api("GET", "/collections")["collections"]]


def test_markup_and_formulas_in_names_and_fields_are_escaped(tab):
    names = [f"{MARKUP}.jpg", "=1+1.jpg", "a \"b\" & 'c' #?%20,.jpg"]
    note = f'{MARKUP}\n=SUM(A1) "quoted"'
    tab.add_images(
        "hostile", {name: build_jpeg(seed) for seed, name in enumerate(names)} | {f"={MARKUP}.txt": b"text"}
    )
    expect(tab.page.locator(".problems strong")).to_have_text(f"={MARKUP}.txt")
    assert (
        tab.download_csv_rows(lambda: tab.click_button("Download this list"))[0]["name"] == f"'={MARKUP}.txt"
    )

    tab.open_route("hostile/images")
    assert tab.get_tile_names("main") == names
    quoted = note.replace('"', '""')
    table = f'name,place,<b>note</b>\r\n{names[1]},{MARKUP},"{quoted}"\r\n{MARKUP}x.png,,unknown\r\n'
    tab.click_button("Import fields")
    tab.page.get_by_label("CSV file").set_input_files(build_file_payload("fields.csv", table.encode()))
    tab.click_button("Import")
    tab.expect_text("Set place, <b>note</b> on 1 image")
    capture_listing(tab, lambda: tab.page.keyboard.press("Escape"))
    tab.click_button(names[1])
    assert tab.page.locator("dt:text-is('<b>note</b>') + dd").text_content() == note
    tab.check_accessibility()
    tab.click_button("Close")

    tab.click_button("Filter")
    tab.page.get_by_label("Test", exact=True).select_option(label="is not")
    tab.page.get_by_label("Value").fill(MARKUP)
    tab.check_accessibility()
    tab.click_button("Apply")
    expect(tab.page.locator(".chip")).to_have_text(f"place!={MARKUP}")
    assert tab.get_tile_names("main") == [names[0], names[2]]
    tab.click_button(f"Find similar: {names[2]}")
    assert sorted(tab.get_tile_names(".matches")) == names[:2]
    tab.click_button("Download CSV")
    assert {row["name"] for row in tab.download_csv_rows(lambda: tab.click_button("Download"))} == {
        names[0],
        "'=1+1.jpg",
    }
    expect(tab.page.locator("img[src=x]")).to_have_count(0)


def test_fields_are_imported_with_overrides_filtered_with_notes_and_deleted(tab):
    tab.add_images("scans", {f"{letter}.jpg": build_jpeg(seed) for seed, letter in enumerate("ab")})
    table = "name;scan;place;year\nb.jpg;a.jpg;Łódź;1950\na.jpg;b.jpg;Plzeň;c. 1955\n".encode("cp1250")
    tab.open_route("scans/images")
    tab.click_button("Import fields")
    tab.page.get_by_label("CSV file").set_input_files(build_file_payload("fields.csv", table))
    tab.page.get_by_label("Column of image names").fill("scan")
    tab.page.get_by_label("Text encoding").select_option("cp1250")
    tab.check_accessibility()
    tab.click_button("Import")
    tab.expect_text("read as Central European (cp1250)")
    capture_listing(tab, lambda: tab.page.keyboard.press("Escape"))

    tab.open_route("scans/images?where=year>=1900")
    tab.expect_text("1 cell ('c. 1955') is not a number")
    assert tab.get_tile_names("main") == ["a.jpg"]

    tab.open_route("scans/images")
    tab.click_button("Delete a field")
    tab.page.get_by_role("combobox", name="Field").select_option("year")
    tab.click_button("Delete field")
    tab.expect_text("Deleted year from 2 images")
    assert tab.call_api("GET", "/collections/scans/image?name=a.jpg")["fields"] == {
        "name": "b.jpg",
        "place": "Łódź",
    }


def test_a_url_may_have_several_folder_filters(tab):
    tab.open_route("sample/images?folder=cat&folder=coins")
    tab.expect_text("In cat or coins")
    tab.click_button("Filter")
    images = capture_listing(tab, lambda: tab.click_button("Apply"))
    assert {image["name"].partition("/")[0] for image in images} == {"cat", "coins"}
