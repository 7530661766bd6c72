import re
from html.parser import HTMLParser
from importlib.metadata import version

import numpy as np
import pytest

from keyblock.errors import KeyblockError
from keyblock.evaluation import complexity_experiment, labels
from keyblock.evaluation.examples_experiment import FIGURE_2, GroupResults, QueryGroups, measure_feature
from keyblock.evaluation.experiment_dataset import ExperimentDataset, extract_experiment_features
from keyblock.evaluation.plan import StudyImages
from keyblock.imaging import decode
from tests.evaluation.classes import CLASSES, get_column, make_photo
from tests.photos import encode_image


def load_images(collection):
    return StudyImages(collection.connection.backend.catalog.get_current_snapshot(collection.name), [])


def build_dataset(images, plan):
    features = [extract_experiment_features(images, number, "all") for number in range(images.stored_count)]
    batches = [
        {name: np.stack([one[name] for one in part]) for name in part[0]}
        for part in (features[:7], features[7:])
    ]
    return ExperimentDataset(plan, images.names, batches)


@pytest.fixture(scope="module")
def findings(photos, photo_root):
    return photos.experiment("all", photo_root / "queries", seed=3)


@pytest.fixture(scope="module")
def uneven_collection(library):
    """Classes of 45, 7 and 1 images, the second with each image twice."""
    collection = library.collection("uneven")
    files = [(f"large/{n}.jpg", make_photo(0, n)) for n in range(45)] + [("lone/0.jpg", make_photo(2, 0))]
    collection.add_bytes(
        files + [(f"small/{n}{copy}.jpg", make_photo(1, n)) for n in range(7) for copy in "ab"]
    )
    return collection


def test_every_setting_of_the_three_studies_is_measured(findings, photos):
    complexity, precision, examples = (report.tables for report in findings.reports)
    assert len(complexity["values"]) == 3 * 9 * len(CLASSES)
    assert get_column(complexity["grids"], "codebook size")[:5] == [100, 100, 175, 274, 395]
    assert get_column(precision["correlations"], "method") == ["vsm", "histogram", "irm"] * 2
    assert all(row["Kendall low"] < row["Kendall"] < row["Kendall high"] for row in precision["correlations"])
    assert len(examples["sweep"]) == 7 * 3 * 3 * 10
    assert get_column(examples["sweep"][:10], "groups") == [3 * (10 // size) for size in range(1, 11)]
    assert all(row["p"] <= row["p (Holm)"] for row in examples["table1"])
    assert photos.info().settings.descriptors == ()


def test_the_studies_rank_as_the_product_does(findings, library, photo_root):
    collection = library.collection("extras")
    collection.add(photo_root / "database")
    collection.train(enable=["irm", "gabor", "color-names"])
    methods = ["irm", "gabor", "color-names", "luv"]
    [report] = collection.evaluate(photo_root / "queries", methods=methods).reports
    _, precision, examples = findings.reports
    assert get_column(precision.tables["queries"], "irm P@20") == get_column(
        report.tables["queries"][:30], "P@20"
    )
    singles = {
        (r["feature"], r["distance"]): r["mAP"] for r in examples.tables["sweep"] if r["examples"] == 1
    }
    expected = [
        singles["gabor", "euclidean"],
        singles["color-names", "manhattan"],
        singles["luv", "manhattan"],
    ]
    assert get_column(report.tables["methods"][1:], "mAP") == pytest.approx(expected)
    alone = collection.experiment("examples", photo_root / "queries", seed=3)
    assert alone.reports[0].tables == examples.tables


def test_a_seed_gives_the_same_files_byte_for_byte(findings, command, photo_root, tmp_path):
    printed = command(
        "experiment", "precision", "photos", photo_root / "queries", "--seed", 3, "-o", tmp_path
    )
    assert "Precision under irm falls as complexity rises" in printed
    files = {name: findings.job.file(name).read() for name in findings.files if name.startswith("precision")}
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == files


def test_repeats_keep_the_first_seeds_tables_and_add_the_spread(findings, photos, photo_root):
    [report] = photos.experiment("precision", photo_root / "queries", seed=3, repeats=2).reports
    spread = report.tables.pop("seeds")

    assert report.tables == findings.reports[1].tables
    for row, first in zip(spread, report.tables["claims"], strict=True):
        assert row["claim"] == first["claim"]
        assert first["value"] in (row["min"], row["max"])
        assert row["holds"] + row["undecided"] + row["fails"] == 2
    assert any(row["min"] < row["mean"] < row["max"] for row in spread)


def test_an_evaluation_states_its_model_and_notes_a_label_with_one_image(uneven_collection):
    [report] = uneven_collection.evaluate(sample=5).reports

    expected = {"Keyblock version": version("keyblock"), "encoder": "none", "grid": 6, "codebook size": 100}
    assert (
        report.setup.items() >= (expected | {"model version": uneven_collection.info().model_version}).items()
    )
    assert [problem.name for problem in report.problems if "only one image" in problem.reason] == ["lone"]


class PageParser(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)

    def handle_data(self, data):
        self.texts.append((self.tags[-1] if self.tags else "", data))


@pytest.mark.parametrize("name", ["complexity", "precision", "examples"])
def test_a_page_has_no_external_resource_or_script(findings, name):
    text = findings.job.file(f"{name}.html").read().decode()
    assert "svg" in PageParser(text).tags
    assert not {"script", "link", "img", "b"} & set(PageParser(text).tags)
    assert not re.search(r'(href="|src="|url\()(?!#)', text)


def test_class_names_appear_as_written_in_tables_and_plots(findings):
    texts = PageParser(findings.job.file("complexity.html").read().decode()).texts
    assert all((tag, name) in texts for tag in ("td", "text") for name in CLASSES)


def test_held_out_images_and_their_copies_leave_the_database(uneven_collection):
    images = load_images(uneven_collection)
    first, other = (
        labels.plan_experiment(images, labels.label_by_directory(images), seed) for seed in (0, 1)
    )
    assert first.topics != other.topics
    dataset = build_dataset(images, first)
    assert np.bincount(dataset.labels[dataset.queries], minlength=3).tolist() == [21, 0, 7]
    assert not {images.read(row) for row in dataset.queries} & {images.read(row) for row in dataset.database}
    assert np.bincount(dataset.labels[dataset.database])[:2].tolist() == [24, 1]
    for size, count in ((2, 10 + 3), (7, 3 + 1), (10, 2)):
        groups = QueryGroups(dataset).split_groups(size)
        assert len(np.unique(groups)) == count * size
        assert not np.ptp(QueryGroups(dataset).labels[groups], axis=1).any()


def test_queries_affect_neither_the_codebook_nor_the_counts(uneven_collection):
    images = load_images(uneven_collection)
    dataset = build_dataset(images, labels.plan_experiment(images, labels.label_by_directory(images), 0))
    before = complexity_experiment.measure_grid(dataset, 4, 30, seed=0, with_precision=False)["bi"]
    last = list(dataset.iter_batches("blocks4"))[1]
    last[dataset.queries[dataset.queries >= 7] - 7] = 0.125
    after = complexity_experiment.measure_grid(dataset, 4, 30, seed=0, with_precision=False)["bi"]
    assert np.array_equal(before[dataset.database], after[dataset.database])
    assert not np.array_equal(before, after)


def test_a_group_is_compared_with_its_own_images(uneven_collection):
    images = load_images(uneven_collection)
    dataset = build_dataset(images, labels.plan_experiment(images, labels.label_by_directory(images), 0))
    groups = QueryGroups(dataset)
    results = GroupResults(groups, {FIGURE_2[:2]: measure_feature(dataset, *FIGURE_2[:2])})
    database = {dataset.names[row] for row in dataset.database}

    def compute_precision(*positions):
        examples = [images.read(row) for row in groups.rows[list(positions)]]
        matches = uneven_collection.search(*examples, method="yuv", distance="euclidean", k=100).matches
        return np.mean(
            [name.startswith("large") for name in (m.name for m in matches) if name in database][:20]
        )

    assert results.get_group_measures(FIGURE_2, 3)[1, 1] == pytest.approx(compute_precision(3, 4, 5))
    assert results.get_paired_measures(FIGURE_2, 3)[1, 1, 1] == pytest.approx(
        np.mean([compute_precision(n) for n in (3, 4, 5)])
    )
    pairs = [compute_precision(*pair) for pair in ((3, 4), (3, 5), (4, 5))]
    assert results.get_paired_measures(FIGURE_2, 3, 2)[1, 1, 1] == pytest.approx(np.mean(pairs))


def test_an_image_is_decoded_once_for_all_the_studies(photos, monkeypatch):
    calls, real = [], decode.decode_image
    monkeypatch.setattr(decode, "decode_image", lambda data: calls.append(data) or real(data))
    assert {"blocks2", "blocks10", "irm_regions", "gabor", "lab"} <= extract_experiment_features(
        load_images(photos), 0, "all"
    ).keys()
    assert len(calls) == 1


def test_a_tiny_flat_collection_gets_reports_in_which_no_claim_holds(library):
    collection = library.collection("flat")
    collection.add_bytes(
        (f"{n % 2}/{n}.png", encode_image(np.full((9, 9 + n, 3), 99, np.uint8), "PNG")) for n in range(6)
    )
    for report in collection.experiment(codebook="rule").reports[1:]:
        assert "holds" not in get_column(report.tables["claims"], "verdict")
    collection.remove("0/0.png", "1/1.png")
    with pytest.raises(KeyblockError, match="too few images"):
        collection.experiment()


def test_the_papers_main_findings_hold_on_wang(library, data):
    collection = library.collection("wang")
    collection.add(data / "wang/database")
    reports = collection.experiment("all", data / "wang/queries").reports
    held = {
        row["claim"] for report in reports for row in report.tables["claims"] if row["verdict"] == "holds"
    }
    assert held >= {
        "Complex concepts grow more complex as the grid grows finer",
        *(f"Precision under {method} falls as complexity rises" for method in ("vsm", "histogram", "irm")),
        "A second example raises precision",
        "A third example adds less than the second",
    }


def test_an_unreadable_query_is_reported_and_the_rest_are_studied(photos, tmp_path):
    (tmp_path / "dawn").mkdir()
    for name, content in (("cut.jpg", make_photo(0, 200)[:300]), ("whole.jpg", make_photo(0, 201))):
        (tmp_path / "dawn" / name).write_bytes(content)
    [report] = photos.experiment("examples", tmp_path).reports
    assert [(problem.name, problem.status) for problem in report.problems] == [("dawn/cut.jpg", "failed")]
    assert report.setup["queries"] == 1
    assert set(get_column(report.tables["claims"], "verdict")) == {"undecided"}
