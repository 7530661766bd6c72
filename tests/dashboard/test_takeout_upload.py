from tests.imaging.packing import write_files
from tests.imaging.takeout_files import build_export


def test_a_dropped_takeout_directory_gets_the_times_of_its_sidecars(tab, tmp_path):
    files, expected = build_export()
    tab.open_route()
    tab.click_button("New collection")
    tab.page.get_by_label("Name").fill("takeout")
    tab.click_button("Create")
    tab.expect_text("Drop files")
    tab.drop_files(write_files(tmp_path, files))
    tab.expect_text("Finished")
    images = tab.call_api("GET", "/collections/takeout/images")["images"]
    assert {image["name"]: image["taken"] for image in images} == expected
