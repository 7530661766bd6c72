import pytest

from tests.photos import write_scenes


def test_an_evaluation_takes_uploads_and_gives_files(scenes, tmp_path):
    names = write_scenes(tmp_path / "queries", range(200, 270))
    (tmp_path / "queries/notes.txt").write_text("not an image")
    (tmp_path / "topics").write_text("".join(f"{n} {name}\n" for n, name in enumerate(names)))
    (tmp_path / "qrels").write_text("".join(f"{n} 0 {n:04} 1\n" for n in range(70)))
    findings = scenes.evaluate(tmp_path / "queries", qrels=tmp_path / "qrels", topics=tmp_path / "topics")
    findings.save(tmp_path / "out")
    [report] = findings.reports
    assert [problem.name for problem in report.problems] == ["notes.txt"]
    found = [match.name for match in scenes.search(tmp_path / "queries" / names[69], k=150).matches]
    assert report.tables["queries"][69]["AP"] == pytest.approx(1 / (found.index("0/0069.jpg") + 1))
    assert len((tmp_path / "out/run-fused.trec").read_text().splitlines()) == 70 * 150


def test_an_experiment_holds_its_queries_out(scenes):
    [report] = scenes.experiment("complexity", codebook="rule").reports
    assert (report.setup["queries"], report.setup["database images"]) == (63, 87)
    assert [row["images"] for row in report.tables["classes"]] == [50, 50, 50]
