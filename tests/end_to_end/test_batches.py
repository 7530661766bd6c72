import csv
import io
import json

import pytest

from keyblock import Example, Filter, KeyblockError
from keyblock.api import operations as ops
from keyblock.api.schemas.base import Upload
from keyblock.client.jobs import Job


def read_results(job):
    job.wait()
    return [json.loads(line) for line in job.results().read().splitlines()]


def test_batch_results_equal_single_searches_in_input_order(scenes):
    names = [image.name for image in scenes.images()] * 2
    methods = ["fused", "vsm", "hsv"]
    queries = [
        {"id": i, "examples": [{"name": n}], "method": methods[i % 3], "k": 5} for i, n in enumerate(names)
    ]

    answers = read_results(scenes.batch(queries))

    assert [answer.pop("id") for answer in answers] == list(range(300))
    for i in range(0, 300, 23):
        assert answers[i] == scenes.search(Example(name=names[i]), method=methods[i % 3], k=5).model_dump(
            mode="json"
        )


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_invalid_line_fails_alone_in_a_file_with_bom_and_crlf(scenes, scene_directory, tmp_path, encoding):
    (tmp_path / "café.jpg").write_bytes((scene_directory / "0/0003.jpg").read_bytes())
    lines = [
        '{"id": "beside", "examples": [{"path": "café.jpg"}], "k": 1}',
        "",
        "{not json",
        '{"id": "no-file", "examples": [{"path": "nothing.jpg"}]}',
        '{"id": "no-image", "examples": [{"name": "nothing.jpg"}]}',
        '{"id": "typo", "examples": [{"name": "0/0003.jpg"}], "metod": "vsm"}',
        '{"examples": [{"name": "0/0003.jpg"}]}',
    ]
    (tmp_path / "queries.jsonl").write_bytes("\r\n".join(lines).encode(encoding))

    answered, *failed = read_results(scenes.batch(tmp_path / "queries.jsonl"))

    assert answered["matches"][0]["name"] == "0/0003.jpg"
    assert [(line["id"], line["error"]["code"]) for line in failed] == [
        (None, "invalid_request"),
        ("no-file", "file_not_found"),
        ("no-image", "image_not_found"),
        ("typo", "invalid_request"),
        (None, "invalid_request"),
    ]
    assert failed[0]["error"]["message"].startswith("line 3:")


@pytest.mark.parametrize(
    ("encoding", "option", "reported", "newline"),
    [("utf-16", None, None, "\r\n"), ("cp1251", None, "cp1251", "\r"), ("cp866", "ibm866", "cp866", "\n")],
)
def test_an_uploaded_batch_and_a_batch_file_are_decoded_alike(
    scenes, tmp_path, encoding, option, reported, newline
):
    lines = ['{"id": "Москва, Кремль", "examples": [{"name": "0/0003.jpg"}], "k": 1}', "", "{ошибка"]
    path = tmp_path / "queries.jsonl"
    path.write_bytes(newline.join(lines).encode(encoding))
    with path.open("rb") as file:
        info = scenes.connection.call(
            ops.START_BATCH, [Upload("body", file)], collection=scenes.name, encoding=option
        )

    for job in (Job(scenes.connection, info.id), scenes.batch(path, encoding=option)):
        answered, failed = read_results(job)
        assert (answered["id"], job.wait().encoding) == ("Москва, Кремль", reported)
        assert failed["error"]["message"].startswith("line 3:")


def test_complexity_batch_matches_stored_complexity(scenes):
    [answer] = read_results(
        scenes.batch([{"id": "a", "examples": [{"name": "0/0003.jpg"}]}], kind="complexity")
    )
    assert answer["examples"][0]["complexity"] == scenes.image("0/0003.jpg").complexity


def test_csv_and_trec_hold_the_same_ranking(scenes):
    job = scenes.batch([{"id": "=q 1", "examples": [{"name": "0/0003.jpg"}], "k": 3}])
    expected = [match["name"] for match in read_results(job)[0]["matches"]]

    rows = list(csv.DictReader(io.StringIO(job.results("csv").read().decode("utf-8-sig"))))
    run = [line.split() for line in job.results("trec").read().decode().splitlines()]

    assert [(row["id"], row["name"]) for row in rows] == [("'=q 1", name) for name in expected]
    assert [(line[0], line[2]) for line in run] == [("=q%201", name) for name in expected]
    scores = pytest.approx([match["score"] for match in read_results(job)[0]["matches"]])
    assert [float(line[4]) for line in run] == scores
    assert [float(row["score"]) for row in rows] == scores


def test_idempotency_key_returns_the_first_job_and_rejects_other_queries(scenes):
    queries = [{"id": "a", "examples": [{"name": "0/0003.jpg"}]}]
    first = scenes.batch(queries, idempotency_key="once")

    assert scenes.batch(queries, idempotency_key="once").id == first.id
    with pytest.raises(KeyblockError) as raised:
        scenes.batch(queries * 2, idempotency_key="once")
    assert raised.value.code == "idempotency_key_reused"


def test_python_query_accepts_bytes_examples_paths_and_filters(scenes, scene_directory):
    image, image_filter = (scene_directory / "0/0003.jpg").read_bytes(), Filter(folder="1")
    examples = [{"image": image}, Example(image=image, weight=2), {"path": scene_directory / "0/0003.jpg"}]

    [answer] = read_results(scenes.batch([{"id": 0, "examples": examples, "filter": image_filter}]))

    expected = scenes.search(image, examples[1], image, filter=image_filter)
    assert answer == {"id": 0} | expected.model_dump(mode="json")


def test_invalid_id_and_non_utf8_path_get_distinct_errors(scenes):
    invalid_id, invalid_path = read_results(
        scenes.batch(
            [
                {"id": 1.5, "examples": [{"name": "0/0003.jpg"}]},
                {"id": "a", "examples": [{"path": "caf\udce9.jpg"}]},
            ]
        )
    )
    assert invalid_id["error"]["message"] == "line 1: id: give a short text or a whole number, got 1.5"
    assert (invalid_path["id"], invalid_path["error"]["code"]) == ("a", "file_not_found")


@pytest.mark.parametrize("indent", [None, 2])
def test_json_array_is_rejected(command, scenes, tmp_path, indent):
    queries = [{"id": "a", "examples": [{"name": "0/0003.jpg"}]}]
    (tmp_path / "q.json").write_text(json.dumps(queries, indent=indent))
    assert "is a JSON array" in command.run_failing("batch", scenes.name, tmp_path / "q.json")


def test_trec_output_rejects_a_duplicate_id_and_keeps_the_results(command, scenes, tmp_path):
    (tmp_path / "q.jsonl").write_text('{"id": 7, "examples": [{"name": "0/0003.jpg"}]}\n' * 2)

    line = command.run_failing("batch", scenes.name, tmp_path / "q.jsonl", "--format", "trec")

    assert "two lines have the id 7" in line
    assert len(command(*line.split("`")[1].split()[1:]).splitlines()) == 2


def test_batch_without_answers_exits_with_status_1_and_prints_the_cause(command, scenes, tmp_path):
    (tmp_path / "q.jsonl").write_text('{"id": 7, "examples": [{"name": "0/0003.jpg"}], "metod": "vsm"}')

    process = command.start("batch", scenes.name, tmp_path / "q.jsonl", "--output", tmp_path / "run.trec")

    assert process.communicate()[1].startswith("failed: line 1: metod: there is no such option\n")
    assert process.returncode == 1
