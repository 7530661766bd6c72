"""A signed-in browser tab, and the checks that every dashboard test shares."""

import csv
import io
import json
from pathlib import Path
from urllib.parse import urlencode

from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from tests.photos import encode_image, make_scene

TOKEN = "token-that-may-write"
READ_TOKEN = "token-that-only-reads"


def build_jpeg(seed, width=240, height=160):
    return encode_image(make_scene(width, height, seed))


def build_file_payload(name, data):
    return {"name": name, "mimeType": "application/octet-stream", "buffer": data}


class Tab:
    """Collects console errors. A test that causes an HTTP error lists its status in `expected_errors`."""

    def __init__(self, context):
        self.page = context.new_page()
        self.expected_errors = []
        self._errors = []
        self.page.on("console", lambda message: message.type == "error" and self._errors.append(message.text))
        self.page.on("pageerror", lambda error: self._errors.append(str(error)))

    def list_unexpected_errors(self):
        return [
            error
            for error in self._errors
            if not any(str(allowed) in error for allowed in self.expected_errors)
        ]

    def call_api(self, method, path, **options):
        response = self.page.request.fetch(f"/api/v1{path}", method=method, **options)
        assert response.ok, response.text()
        return response.json()

    def list_image_names(self, collection, **filters):
        page = self.call_api("GET", f"/collections/{collection}/images", params={"limit": 1000, **filters})
        return [image["name"] for image in page["images"]]

    def open_route(self, route_path=""):
        self.page.goto(f"/#/{route_path}")

    def search_for(self, *examples, **options):
        fields = [("example", json.dumps(example)) for example in examples]
        self.open_route(f"sample/search?{urlencode([*fields, *options.items()])}")

    def get_button(self, name, exact=False):
        return self.page.get_by_role("button", name=name, exact=exact)

    def click_button(self, name):
        self.get_button(name, exact=True).click()

    def expect_text(self, text):
        expect(self.page.get_by_text(text).first).to_be_visible()

    def get_tile_names(self, selector):
        """Wait for tiles inside `selector`, and return their image names."""
        tiles = self.page.locator(f"{selector} .image-button")
        tiles.first.wait_for()
        return tiles.evaluate_all("tiles => tiles.map(tile => tile.ariaLabel)")

    def add_images(self, collection, files):
        """Upload `{name: bytes}` through the picker, and wait for the import to end."""
        self.call_api("PUT", f"/collections/{collection}")
        self.open_route(f"{collection}/add")
        self.select_files(files)
        self.expect_text("Finished")

    def select_files(self, files):
        picker = self.page.locator("input[type=file][multiple]")
        picker.set_input_files([build_file_payload(name, data) for name, data in files.items()])

    def drop_files(self, *paths):
        """Drag files or directories from the desktop onto the page."""
        session = self.page.context.new_cdp_session(self.page)
        data = {"items": [], "files": [str(path) for path in paths], "dragOperationsMask": 1}
        for kind in ("dragEnter", "dragOver", "drop"):
            session.send("Input.dispatchDragEvent", {"type": kind, "x": 200, "y": 300, "data": data})

    def download_csv_rows(self, action):
        with self.page.expect_download() as download:
            action()
        text = Path(download.value.path()).read_bytes().decode("utf-8-sig")
        return list(csv.DictReader(io.StringIO(text, newline="")))

    def check_accessibility(self):
        expect(self.page.locator(".loading, [aria-busy=true]")).to_have_count(0)
        report = Axe().run(self.page, options={"resultTypes": ["violations"], "iframes": False})
        serious = {
            violation["id"]: [node["html"] for node in violation["nodes"]]
            for violation in report.response["violations"]
            if violation["impact"] in ("serious", "critical")
        }
        assert not serious
