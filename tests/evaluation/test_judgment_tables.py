"""Evaluations against tables of judgments other than TREC's."""

import pytest

from keyblock.errors import Invalid
from tests.evaluation.classes import CLASSES


def get_scores(findings):
    return {row["query"]: row["AP"] for row in findings.reports[0].tables["queries"]}


def test_a_table_of_pairs_scores_as_the_same_judgments_by_directory_do(photos, photo_root, tmp_path):
    pairs = [f"{label}100.jpg,{label}{number:03}.jpg" for label in range(3) for number in range(20)]
    (tmp_path / "truth.csv").write_text("\n".join(["query,relevant", *pairs]))

    by_pairs = get_scores(photos.evaluate(photo_root / "queries", qrels=tmp_path / "truth.csv"))

    by_directory = get_scores(photos.evaluate(photo_root / "queries"))
    expected = {
        f"{label}100.jpg": by_directory[f"{name}/{label}100.jpg"] for label, name in enumerate(CLASSES)
    }
    assert by_pairs == pytest.approx(expected)


@pytest.mark.parametrize(
    ("encoding", "options"), [("cp1251", {}), ("cp866", {"encoding": "cp866", "key": "файл"})]
)
def test_the_report_names_the_encoding_of_the_labels(photos, tmp_path, encoding, options):
    rows = [
        f"{label}{number:03}.jpg;{name}"
        for label, name in enumerate(["Москва", "Дача"])
        for number in range(3)
    ]
    (tmp_path / "labels.csv").write_bytes("\n".join(["Файл;Место", *rows]).encode(encoding))

    [report] = photos.evaluate(labels=tmp_path / "labels.csv", **options).reports

    assert report.setup["judgments"] == f"a table of labels, labels read as {encoding}"
    assert {row["class"] for row in report.tables["queries"]} == {"Москва", "Дача"}


@pytest.mark.parametrize(
    ("option", "text"), [("labels", "name,label\n0001.jpg,"), ("qrels", "query,relevant")]
)
def test_a_table_without_a_complete_row_is_refused_as_such(photos, tmp_path, option, text):
    (tmp_path / "table.csv").write_text(text)
    with pytest.raises(Invalid, match=f"{option}: the file has no row with both"):
        photos.evaluate(**{option: tmp_path / "table.csv"})
