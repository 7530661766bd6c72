import csv
import io
import shutil
from ast import literal_eval

import ir_measures
import pytest

from keyblock import Example
from keyblock.api import operations
from keyblock.api.schemas.base import Upload
from keyblock.client.jobs import Job
from keyblock.errors import Conflict, Invalid, KeyblockError
from tests.evaluation.classes import CLASSES, get_column, make_photo
from tests.photos import encode_image, make_scene


def get_query_rows(findings):
    return findings.reports[0].tables["queries"]


def get_problems(findings):
    return {problem.name: problem.reason for problem in findings.reports[0].problems}


def compute_average_precision(hits, relevant):
    return sum(sum(hits[:rank]) / rank for rank, hit in enumerate(hits, 1) if hit) / relevant


def score_with_ir_measures(qrels, run, names):
    # ir_measures.parse_measure uses ast.Num for a cutoff, which Python 3.14 has removed.
    parts = (name.partition("@") for name in names)
    measures = [
        getattr(ir_measures, m) @ literal_eval(k) if k else getattr(ir_measures, m) for m, _, k in parts
    ]
    results = ir_measures.iter_calc(
        measures, ir_measures.read_trec_qrels(str(qrels)), ir_measures.read_trec_run(str(run))
    )
    return {(metric.query_id, str(metric.measure)): metric.value for metric in results}


@pytest.fixture(scope="module")
def directory_findings(photos, photo_root):
    return photos.evaluate(photo_root / "queries", methods=["auto", "histogram"], trec=True)


def test_each_query_is_scored_as_its_search_would_be(photos, photo_root, directory_findings):
    rows = get_query_rows(directory_findings)
    assert get_column(rows, "method") == ["fused"] * 30 + ["histogram"] * 30
    for row in rows:
        result = photos.search(photo_root / "queries" / row["query"], method=row["method"], k=100)
        hits = [match.name.startswith(row["class"]) for match in result.matches]
        assert (row["AP"], row["P@20"]) == pytest.approx(
            (compute_average_precision(hits, 20), sum(hits[:20]) / 20)
        )
        assert (row["confidence"], row["complexity"]) == (result.confidence, result.examples[0].complexity)
    assert photos.info().images == 60


def test_the_report_aggregates_its_rows_and_scores_every_predictor(directory_findings):
    [report] = directory_findings.reports
    assert report.setup["depth"] == 60
    fused, histogram = report.tables["methods"]
    assert (
        fused["mAP low"]
        < fused["mAP"]
        == pytest.approx(sum(get_column(get_query_rows(directory_findings)[:30], "AP")) / 30)
    )
    assert report.tables["comparisons"][0]["mAP change"] == pytest.approx(histogram["mAP"] - fused["mAP"])
    forecasts = report.tables["predictors"]
    assert get_column(forecasts, "predictor")[:3] == ["confidence", "low complexity", "score variance"]
    assert all(-1 <= tau <= 1 for tau in get_column(forecasts, "Kendall"))


def test_a_table_of_labels_from_a_spreadsheet_gives_the_scores_of_directories(
    photos, photo_root, directory_findings, tmp_path
):
    lines = ["Labels;", "File;Class"]
    for path in sorted(photo_root.glob("*/*/*.jpg")):
        lines.append(f"{path.stem};{path.parent.name.upper() if path.stem[-1] == '1' else path.parent.name}")
        if "queries" in path.parts:
            shutil.copy(path, tmp_path)
    table = photo_root / "labels.csv"
    table.write_bytes("\r\n".join([*lines, "gone;dawn"]).encode("utf-16"))
    findings = photos.evaluate(tmp_path, labels=table)
    assert sorted(get_column(get_query_rows(findings), "AP")) == sorted(
        get_column(get_query_rows(directory_findings)[:30], "AP")
    )
    assert list(get_problems(findings)) == ["gone"]


def test_a_sample_follows_the_seed_and_leaves_each_image_out_of_its_results(photos):
    first, again, other = (
        get_query_rows(photos.evaluate(methods=["yuv"], sample=8, seed=seed)) for seed in (1, 1, 2)
    )
    assert first == again
    assert get_column(first, "query") != get_column(other, "query")
    for row in first:
        matches = photos.search(Example(name=row["query"]), method="yuv", k=100).matches
        hits = [match.name.startswith(row["class"]) for match in matches]
        assert row["AP"] == pytest.approx(compute_average_precision(hits, 19))


def test_bad_queries_are_reported_and_the_rest_scored(photos, tmp_path):
    files = {
        "dawn/copy.jpg": make_photo(0, 3), "dawn/cut.jpg": make_photo(0, 200)[:300], "dawn/notes.txt": b"notes",
        "dusk/1.jpg": make_photo(0, 201), "loose.jpg": make_photo(0, 202),
    }  # fmt: skip
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content)
    findings = photos.evaluate(tmp_path, trec=True)
    assert get_problems(findings).keys() == files.keys() == {p.name for p in findings.job.problems()}
    assert [(row["query"], row["relevant"]) for row in get_query_rows(findings)] == [("dawn/copy.jpg", 19)]
    run = findings.job.file("run-fused.trec").read().decode()
    assert len(run.splitlines()) == 59 and "dawn/0003.jpg" not in run
    (tmp_path / "dawn/copy.jpg").unlink()
    with pytest.raises(KeyblockError, match="none of the query images can be read"):
        photos.evaluate(tmp_path)


def test_runs_score_the_same_in_ir_measures_across_steps_ties_and_removals(library, tmp_path):
    collection = library.collection("tied")
    collection.add_bytes(
        (f"{n % 3}/tied {n}.png", encode_image(make_scene(24, 24, n // 2), "PNG")) for n in range(141)
    )
    collection.remove("0/tied 0.png")
    findings = collection.evaluate(methods=["histogram"], trec=True, depth=50, cutoffs=[5])
    findings.save(tmp_path)
    rows, names = get_query_rows(findings), ["AP", "P@5", "R@5", "nDCG", "IPrec@0.1"]
    assert len(rows) == 140
    assert score_with_ir_measures(
        tmp_path / "qrels.trec", tmp_path / "run-histogram.trec", names
    ) == pytest.approx(
        {(row["query"].replace(" ", "%20"), name): row[name] for row in rows for name in names}
    )
    run = (tmp_path / "run-histogram.trec").read_text()
    assert "tied%200.png" not in run and "2/tied%202.png Q0 0/tied%203.png" not in run


def test_topics_are_scored_under_the_users_own_ids(photos, photo_root, tmp_path):
    examples = {
        "01": ["x/dawn/0100.jpg", "0101", "dawn/0005.jpg", "lost.jpg"],
        "2": ["2100"],
        "3": [],
        "4": ["2101"],
    }
    topic_elements = (
        f"<top><num>{n}</num>{''.join(f'<image>{e}</image>' for e in values)}</top>"
        for n, values in examples.items()
    )
    (tmp_path / "topics.xml").write_text("\n".join(topic_elements))
    judged = [f"1 0 {n:04} {n % 3}" for n in range(20)] + [f"2 0 _moss/2{n:03} 1" for n in range(20)]
    (tmp_path / "own.qrels").write_text(
        "\n".join([*judged, "2 0 9999 1", "3 0 0001 1", "4 0 0001 0", "5 0 0001 1"])
    )
    findings = photos.evaluate(photo_root / "queries", qrels=tmp_path / "own.qrels", topics=tmp_path / "topics.xml",
        methods=["lab"], combine="min", distance="euclidean", rerank=True,
    )  # fmt: skip
    findings.save(tmp_path)
    rows = get_query_rows(findings)
    assert [(row["query"], row["examples"], row["relevant"]) for row in rows] == [("1", 3, 13), ("2", 1, 21)]
    assert get_problems(findings).keys() == {
        "lost.jpg",
        "9999",
        "topic 3",
        "topic 4",
        "topic 5",
        "dawn/0005.jpg",
    }
    expected = score_with_ir_measures(tmp_path / "own.qrels", tmp_path / "run-lab.trec", ["AP", "nDCG@10"])
    assert all(
        row[name] == pytest.approx(expected[row["query"], name]) for row in rows for name in ("AP", "nDCG@10")
    )
    files = [photo_root / f"queries/dawn/{name}.jpg" for name in ("0100", "0101")]
    results = photos.search(
        *files,
        Example(name="dawn/0005.jpg"),
        method="lab",
        combine="min",
        distance="euclidean",
        rerank=True,
        k=100,
    )
    hits = [match.name.startswith("dawn") and int(match.name[5:9]) % 3 > 0 for match in results.matches]
    assert rows[0]["AP"] == pytest.approx(compute_average_precision(hits, 13))


@pytest.mark.parametrize(
    ("tables", "cause"),
    [
        ({"labels": "name,label\n0001,a\n0002,b\n0001,b"}, "lines 2 and 4"),
        ({"labels": "name,label\nx,a"}, "labels none of the images"),
        ({"labels": "name,label\n0001,a\n0002,a"}, "fewer than two classes"),
        ({"labels": "name,label\n0001,a\n0002,b"}, "no class has two images"),
        ({"qrels": "1 0 0001 1"}, "give both"),
        ({"qrels": "1 0 0001 yes", "topics": "1 0002"}, "qrels: line 1"),
        ({"qrels": "1 0 0001 1\n1 0 0001 0", "topics": "1 0002"}, "second grade"),
        ({"qrels": "1 0 x 1", "topics": "1 0002"}, "judges no image"),
        ({"qrels": "1 0 0001 1", "topics": "2 0002"}, "no topic can be scored"),
    ],
)
def test_unusable_judgments_are_refused_before_a_job_starts(photos, tmp_path, tables, cause):
    for option, text in tables.items():
        (tmp_path / option).write_text(text)
    revision = photos.info().revision
    with pytest.raises(Invalid, match=cause):
        photos.evaluate(**{option: tmp_path / option for option in tables})
    assert photos.info().revision == revision


def test_the_server_takes_a_name_only_as_that_of_a_part(photos, photo_root):
    with pytest.raises(Invalid, match="no `file` part is named"):
        photos.connection.call(
            operations.EVALUATE, collection="photos", labels=str(photo_root / "labels.csv")
        )
    parts = [Upload("dawn/1.jpg", io.BytesIO(make_photo(0, seed))) for seed in (300, 301)]
    job = Job(photos.connection, photos.connection.call(operations.EVALUATE, parts, collection="photos").id)
    assert job.wait().counts == {"queries": 1, "problems": 1}


def test_a_missing_descriptor_field_or_image_is_named_in_the_error(library, photos):
    with pytest.raises(Conflict, match="--enable gabor"):
        photos.evaluate(methods=["gabor"])
    with pytest.raises(Invalid, match="no field 'kind'"):
        photos.evaluate(field="kind")
    library.collection("empty").create()
    with pytest.raises(Conflict, match="no images yet"):
        library.collection("empty").evaluate()


def test_calibration_from_a_field_gives_results_an_expected_precision(library, tmp_path):
    collection = library.collection("fields")
    collection.add_bytes((f"{n}.jpg", make_photo(n % 3, n)) for n in range(60))
    (tmp_path / "fields.csv").write_text(
        "name,Kind\n" + "".join(f"{n},{CLASSES[n % 3]}\n" for n in range(60))
    )
    collection.set_fields(tmp_path / "fields.csv")
    with pytest.raises(Invalid, match="needs 20 queries"):
        collection.calibrate(field="kind", sample=19)
    assert collection.search(make_photo(0, 500)).expected_precision is None
    [report] = collection.calibrate(field="kind").reports
    assert get_column(report.tables["methods"], "method")[:2] == ["fused", "vsm"]
    for row in report.tables["methods"][:2]:
        results = [collection.search(Example(name=f"{n}.jpg"), method=row["method"]) for n in range(60)]
        assert results[0].expected_precision.error == row["error"]
        assert sum(result.expected_precision.value for result in results) / 60 == pytest.approx(
            row["P@20"], abs=0.02
        )


def test_the_command_prints_the_main_table_and_saves_the_files(
    command, photos, photo_root, directory_findings, tmp_path
):
    printed = command("evaluate", "photos", photo_root / "queries", "-k", 20, "--output", tmp_path / "new")
    with (tmp_path / "new/evaluation-methods.csv").open(encoding="utf-8-sig") as file:
        [row] = csv.DictReader(file)
    assert float(row["mAP"]) == directory_findings.reports[0].tables["methods"][0]["mAP"]
    assert f"fused   {float(row['mAP']):.3f}" in printed
    assert "methods.0" in command.run_failing("evaluate", "photos", "--method", "best")
