"""The pages that start and follow jobs."""

from playwright.sync_api import expect

from tests.dashboard.browser_tab import build_file_payload, build_jpeg


def test_changed_settings_retrain_the_codebook(tab):
    tab.add_images("tuned", {f"{seed}.jpg": build_jpeg(seed) for seed in range(4)})
    tab.open_route("tuned/codebook")
    tab.click_button("Change settings")
    tab.page.get_by_label("Blocks per side").fill("4")
    tab.page.get_by_role("spinbutton", name="Keyblocks").fill("8")
    tab.page.get_by_role("checkbox", name="Named colours").check()
    tab.check_accessibility()
    tab.click_button("Apply")
    tab.expect_text("4 × 4 blocks")
    expect(tab.page.locator(".patches img.loaded")).to_have_count(8)
    assert sum(map(int, tab.page.locator(".patches b").all_inner_texts())) == 4 * 16
    assert "color-names" in tab.call_api("GET", "/collections/tuned")["methods"]


def test_a_job_is_cancelled_and_retried(tab):
    job = tab.call_api("POST", "/collections/waiting/imports", data={})
    tab.open_route("waiting/jobs")
    tab.expect_text("Receiving files")
    tab.click_button("Cancel")
    expect(tab.page.locator(".job .badge")).to_have_text("Cancelled")
    tab.click_button("Retry")
    expect(tab.page.locator(".job .badge")).to_have_text("Done")
    assert tab.call_api("GET", f"/jobs/{job['id']}")["state"] == "done"


def test_missing_workers_and_stalled_jobs_are_explained(tab):
    job = tab.call_api("GET", "/jobs", params={"collection": "sample"})["jobs"][0]
    jobs = [job | {"id": state, "state": state} for state in ("no_workers", "stalled")]
    tab.page.route("**/jobs?*", lambda route: route.fulfill(json={"jobs": jobs}))
    tab.page.route("**/workers", lambda route: route.fulfill(json={"workers": [], "waiting": {"ingest": 7}}))
    tab.open_route("sample/jobs")
    for text in ("No worker is running", "No worker is serving", "Nothing has moved", "7 waiting"):
        tab.expect_text(text)
    tab.check_accessibility()


def test_an_evaluation_with_uploaded_labels_opens_its_report(tab):
    names = tab.list_image_names("sample", folder="cat") + tab.list_image_names("sample", folder="coins")
    labels = "name,label\n" + "".join(f"{name},{name[:2]}\n" for name in names)
    tab.open_route("sample/studies")
    tab.click_button("Set up: Evaluate methods")
    tab.page.get_by_label("table of labels").set_input_files(
        build_file_payload("labels.csv", labels.encode())
    )
    tab.page.get_by_label("Colour (yuv)").check()
    tab.page.get_by_text("More options").click()
    tab.check_accessibility()
    tab.click_button("Run")
    expect(tab.page.frame_locator(".report").locator("body")).to_contain_text("mAP")
    tab.check_accessibility()
    tab.click_button("Download…")
    rows = tab.download_csv_rows(tab.page.get_by_role("link", name="evaluation-methods.csv").click)
    assert [row["method"] for row in rows] == ["fused", "vsm", "yuv"]


def test_an_experiment_runs_and_its_report_is_listed(tab):
    tab.open_route("sample/studies")
    tab.click_button("Set up: Rerun the papers’ studies")
    tab.page.get_by_role("combobox", name="Study").select_option("examples")
    tab.click_button("Run")
    tab.page.get_by_role("link", name="All studies").click()
    tab.page.locator(".job", has_text="Experiment").get_by_role("link", name="Read the report").click()
    expect(tab.page.frame_locator(".report").locator("table").first).to_be_visible()
    assert tab.page.locator(".report").get_attribute("src").endswith("examples.html")
