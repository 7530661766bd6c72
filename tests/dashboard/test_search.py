import pytest
from playwright.sync_api import expect

from tests.dashboard.browser_tab import build_jpeg
from tests.photos import encode_image, make_scene

SEARCH_ROUTE = "**/collections/sample/search"


@pytest.fixture
def cat_example(tab):
    return {"name": tab.list_image_names("sample", folder="cat")[0]}


def capture_search(tab, action):
    """Run `action`, wait until its result is rendered, and return the search request and response."""
    with tab.page.expect_response(SEARCH_ROUTE) as response_info:
        action()
    response = response_info.value.json()
    expect(tab.page.locator(".results")).to_have_attribute("aria-busy", "false")
    return response_info.value.request.post_data_json, response


def get_match_names(response):
    return [match["name"] for match in response["matches"]]


def test_two_examples_and_a_negative_give_the_ranking_of_the_api(tab):
    tab.open_route("sample/search")
    first = tab.get_tile_names("main")[0]
    tab.get_button(first, exact=True).click()
    liked = tab.get_tile_names(".matches")[1]
    capture_search(tab, tab.page.locator(".matches").get_by_label(f"More like this: {liked}").click)
    unliked = tab.get_tile_names(".matches")[-1]
    capture_search(tab, tab.page.locator(".matches").get_by_label(f"Not like this: {unliked}").click)
    capture_search(tab, lambda: tab.page.get_by_label("Weight").first.press("End"))
    capture_search(
        tab, lambda: tab.page.get_by_role("combobox", name="Find images").select_option(label="Like any")
    )

    examples = [{"name": first, "weight": 4}, {"name": liked}, {"name": unliked, "negative": True}]
    expected = tab.call_api(
        "POST", "/collections/sample/search", data={"examples": examples, "combine": "min", "k": 40}
    )
    assert tab.get_tile_names(".matches") == get_match_names(expected)
    expect(tab.page.locator(".confidence")).to_contain_text(f"{expected['confidence']:.0%}")
    expect(tab.page.get_by_role("radio", name="Unlike").last).to_be_checked()
    expect(tab.page.locator(".example-complexity")).to_contain_text(["of the collection"] * 3)
    tab.check_accessibility()


@pytest.mark.parametrize(
    ("options", "rule_count"),
    [
        ({}, 4),
        ({"distance": "squared-euclidean"}, 3),
        ({"distance": "squared-euclidean", "compare": "vsm"}, 4),
    ],
)
def test_mean_is_offered_only_where_it_differs_from_sum(tab, options, rule_count):
    first, second = ({"name": name} for name in tab.list_image_names("sample", folder="cat")[:2])
    tab.search_for(first, second, **options)
    expect(tab.page.get_by_role("combobox", name="Find images").get_by_role("option")).to_have_count(
        rule_count
    )


def test_no_rule_is_offered_for_one_positive_example(tab):
    first, second = tab.list_image_names("sample", folder="cat")[:2]
    capture_search(tab, lambda: tab.search_for({"name": first}, {"name": second, "negative": True}))
    expect(tab.page.get_by_role("combobox", name="Find images")).to_be_hidden()


def test_the_notes_of_a_filter_are_shown(tab, cat_example):
    _, response = capture_search(tab, lambda: tab.search_for(cat_example, folder="missing"))
    assert response["notes"]
    expect(tab.page.get_by_role("note")).to_have_text(response["notes"], ignore_case=True)


def test_a_crop_is_drawn_by_pointer_and_changed_by_keyboard(tab, cat_example):
    capture_search(tab, lambda: tab.search_for(cat_example))
    frame, mouse = tab.page.locator(".stage:has(> img)").bounding_box(), tab.page.mouse

    def drag_pointer(*corners):
        for (x, y), press_or_release in zip(corners, (mouse.down, mouse.up), strict=True):
            mouse.move(frame["x"] + x * frame["width"], frame["y"] + y * frame["height"], steps=3)
            press_or_release()

    def get_crop_after(action):
        return pytest.approx(capture_search(tab, action)[0]["examples"][0].get("crop"), abs=0.01)

    box = tab.page.get_by_label("Crop box")
    assert get_crop_after(lambda: drag_pointer((0.6, 0.7), (0.1, 0.2))) == [0.1, 0.2, 0.6, 0.7]
    assert get_crop_after(lambda: drag_pointer((0.6, 0.7), (0.8, 0.9))) == [0.1, 0.2, 0.8, 0.9]
    assert get_crop_after(lambda: drag_pointer((0.4, 0.4), (0.9, 0.4))) == [0.3, 0.2, 1.0, 0.9]
    assert get_crop_after(lambda: box.press("ArrowUp")) == [0.3, 0.18, 1.0, 0.88]
    assert get_crop_after(lambda: box.press("Shift+ArrowLeft")) == [0.3, 0.18, 0.98, 0.88]
    assert "crop" not in capture_search(tab, tab.get_button("Crop:").click)[0]["examples"][0]


def test_the_heat_map_and_the_keyblocks_overlay_the_crop(tab, cat_example):
    _, response = capture_search(tab, lambda: tab.search_for(cat_example | {"crop": [0.25, 0.1, 0.75, 0.9]}))
    blocks = response["examples"][0]["blocks"]
    tab.page.locator(".stage > img").wait_for()
    tab.page.get_by_role("radio", name="Surprise").check()
    displayed = [int(bits) for bits in tab.page.locator(".heat span").all_inner_texts()]
    assert displayed == pytest.approx(blocks["surprise"], abs=0.5)
    crop = tab.page.get_by_label("Crop box").bounding_box()
    assert tab.page.locator(".heat").bounding_box() == pytest.approx(crop, abs=1)
    assert crop["width"] == pytest.approx(tab.page.locator(".stage").bounding_box()["width"] / 2, abs=1)
    tab.check_accessibility()

    tab.page.get_by_role("radio", name="Keyblocks").check()
    patches = tab.page.locator(".reconstruction img").evaluate_all(
        "patches => Promise.all(patches.map(patch => patch.decode().then(() => patch.src)))"
    )
    assert [int(url.split("/")[-2]) for url in patches] == blocks["keyblocks"]


def test_the_url_restores_a_search_and_a_missing_upload_is_reported(tab, new_tab, cat_example, tmp_path):
    (tmp_path / "mine.jpg").write_bytes(build_jpeg(5))
    capture_search(tab, lambda: tab.search_for(cat_example, method="yuv"))
    before = tab.get_tile_names(".matches")
    capture_search(tab, lambda: tab.drop_files(tmp_path / "mine.jpg"))
    request, response = capture_search(tab, lambda: tab.click_button("Next"))
    assert (request["offset"], request["method"], len(request["examples"])) == (40, "yuv", 2)

    assert capture_search(tab, tab.page.reload)[0] == request
    assert tab.get_tile_names(".matches") == get_match_names(response)
    other_tab = new_tab()
    assert capture_search(other_tab, lambda: other_tab.page.goto(tab.page.url))[0]["examples"] == [
        cat_example
    ]
    other_tab.expect_text("not stored in this browser")
    capture_search(tab, tab.page.go_back)
    capture_search(tab, tab.page.go_back)
    assert tab.get_tile_names(".matches") == before


def test_a_pasted_file_that_the_browser_cannot_show_is_still_an_example(tab):
    tab.open_route("sample/search")
    tab.expect_text("Search by example")
    paste = """bytes => {
        const clipboardData = new DataTransfer();
        clipboardData.items.add(new File([new Uint8Array(bytes)], "scan.tif"));
        dispatchEvent(new ClipboardEvent("paste", { clipboardData }));
    }"""
    _, response = capture_search(
        tab, lambda: tab.page.evaluate(paste, list(encode_image(make_scene(48, 32), "TIFF")))
    )
    tab.expect_text("This browser cannot show the file")
    assert tab.get_tile_names(".matches") == get_match_names(response)


def test_two_methods_are_compared_and_exported_to_one_csv(tab, cat_example):
    tab.search_for(cat_example, method="vsm", compare="rgb")
    displayed = tab.get_tile_names(".ranking:first-child .matches") + tab.get_tile_names(
        ".ranking:last-child .matches"
    )
    tab.click_button("Download CSV")
    tab.page.get_by_label("How many").fill("40")
    rows = tab.download_csv_rows(lambda: tab.click_button("Download"))
    assert [row["name"] for row in rows] == displayed
    assert [row["method"] for row in rows] == ["vsm"] * 40 + ["rgb"] * 40
    assert all(float(row["score"]) == -float(row["distance"]) for row in rows)


def test_a_weak_query_shows_advice_and_suggestions_in_a_narrow_viewport(new_tab):
    tab = new_tab(viewport={"width": 360, "height": 720})

    def add_weak_advice(route):
        response = route.fetch().json()
        response["advice"]["reasons"] = [{"code": "weak", "message": "Nothing stands out."}]
        route.fulfill(json=response)

    tab.page.route(SEARCH_ROUTE, add_weak_advice)
    tab.open_route("sample/search")
    _, response = capture_search(tab, lambda: tab.select_files({"mine.jpg": build_jpeg(7)}))
    advice = response["advice"]
    tab.expect_text("Nothing stands out.")
    assert tab.get_tile_names(".suggestions") == advice["suggestions"]
    tab.check_accessibility()
    request, _ = capture_search(
        tab, tab.page.locator(".suggestions").get_by_label("Not like this").first.click
    )
    assert request["examples"][1] == {"name": advice["suggestions"][0], "negative": True}
    tab.page.get_by_label("Compare with").select_option("vsm")
    expect(tab.page.locator(".advice.weak")).to_have_count(2)
    assert tab.page.evaluate("document.documentElement.scrollWidth") <= 360


def test_text_is_offered_only_where_the_encoder_reads_it(tab, cat_example):
    tab.expected_errors.append(400)
    capture_search(tab, lambda: tab.search_for(cat_example))
    expect(tab.page.get_by_label("Text example")).to_have_count(0)
    collection_info = tab.call_api("GET", "/collections/sample") | {"reads_text": True}
    tab.page.route("**/collections/sample", lambda route: route.fulfill(json=collection_info))
    capture_search(tab, tab.page.reload)
    tab.page.get_by_label("Text example").fill("a red bus")
    request, _ = capture_search(tab, lambda: tab.click_button("Add"))
    assert request["examples"] == [cat_example, {"text": "a red bus"}]
    expect(tab.page.locator(".results").get_by_role("alert")).to_contain_text("an encoder that reads text")


def test_an_invalid_search_link_shows_the_reason(tab, cat_example):
    tab.open_route("sample/search?example=%7B%22name")
    tab.expect_text("This link to a search is damaged")
    tab.search_for(cat_example | {"negative": True})
    tab.expect_text("Nothing to look for yet")


def test_methods_and_descriptors_come_from_the_api(tab, cat_example):
    registry = tab.call_api("GET", "/methods")
    registry["methods"].append({"name": "new", "label": "Added", "distances": ["chi"], "supports_mean": True})
    registry["descriptors"].append({"name": "extra", "label": "Added descriptor", "description": "Its hint."})
    collection = tab.call_api("GET", "/collections/sample")
    collection["methods"].append("new")
    tab.page.route("**/api/v1/methods", lambda route: route.fulfill(json=registry))
    tab.page.route("**/collections/sample", lambda route: route.fulfill(json=collection))
    tab.expected_errors.append(400)

    tab.search_for(cat_example)
    tab.page.get_by_label("Match by").select_option(label="Added (new)")
    tab.click_button("Fine-tune")
    expect(tab.page.locator("[name=distance] option")).to_have_text(["The method’s own", "chi"])

    tab.open_route("sample/codebook")
    tab.click_button("Change settings")
    expect(tab.page.get_by_label("Added descriptor")).to_have_value("extra")
