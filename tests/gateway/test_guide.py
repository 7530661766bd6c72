"""The examples of docs/api.md run against a gateway, and print what the text says."""

import json

from keyblock import Keyblock
from tests.doc_examples import read_runnable_examples, run_examples, write_example_files
from tests.processes import GatewayProcess
from tests.requirements import require_program

TOKEN = "a-token"


def test_api_page_examples_produce_the_documented_output(tmp_path):
    require_program("curl"), require_program("jq")
    names = write_example_files(tmp_path)
    with GatewayProcess({"KEYBLOCK_TOKEN": TOKEN, "KEYBLOCK_DATA": tmp_path / "data"}) as gateway:
        with Keyblock(server=gateway.url, token=TOKEN) as library:
            library.collection("photos").add(tmp_path / "photos")
        outputs = run_examples(
            read_runnable_examples("docs/api.md"),
            tmp_path,
            {"KEYBLOCK_TOKEN": TOKEN, "KEYBLOCK_SERVER": gateway.url},
            {"http://127.0.0.1:8000": gateway.url},
        )

    _, python, _, added, added_in_parts, searched, batch, paged = outputs
    assert (tmp_path / "results.jsonl").read_text().startswith('{"id":"q1","matches":[{"name":"trip/a.jpg"')
    assert python.startswith("43 images; 0 failed\n20 matches")
    assert python.endswith("q1 trip/a.jpg\nimage_not_found\n")
    assert json.loads(added)["indexed"] == 44
    assert added_in_parts.startswith('{"unchanged":[true]')
    assert searched.startswith('{"matches":[{"name":"new/c.jpg"')
    assert [json.loads(line) for line in batch.splitlines()] == [
        ["sent", "new/c.jpg", None],
        ["wrong", None, "image_not_found"],
    ]
    assert paged.split() == sorted([*names, "new/c.jpg"])
