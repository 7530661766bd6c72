"""Filters select the expected images, and report the values that they could not compare or find."""

import pytest

from keyblock import Filter, KeyblockError
from tests.photos import build_exif_block, encode_image, make_scene

NAMES = ["buses/0.jpg", "buses/1.jpg", "trip/Oslo/2.jpg", "trip/3.jpg", "4.jpg"]
FIELDS = {
    "year": ["1950", "1952.0", "c. 1955", "unknown", "1952"],
    "price": ["$12.50", "$1,250", "n/a", "", "12.5"],
    "shelf": ["1.1", "1.10", "007", "7", "=1+1"],
    "weight": ["1,250", "7", "12", "3", ""],
    "scanned": ["2020-03-25", "March 2020", "2021", "", "2019-12-31 23:00"],
    "printed": ["01/02/2020", "", "", "", ""],
    "Taken": ["1952", "25.03.1952", "c. 1955", "", "1961-07"],
}


@pytest.fixture(scope="module")
def scans(library, tmp_path_factory):
    collection = library.collection("filtered-scans")
    exif = build_exif_block("2019:05:06 07:08:09")
    collection.add_bytes(
        [(name, encode_image(make_scene(seed=seed), exif=exif)) for seed, name in enumerate(NAMES)]
    )
    table = tmp_path_factory.mktemp("tables") / "fields.tsv"
    rows = [["name", *FIELDS], *zip(NAMES, *FIELDS.values(), strict=True)]
    table.write_text("\n".join(map("\t".join, rows)))
    collection.set_fields(table)
    return collection


@pytest.mark.parametrize(
    ("conditions", "expected_indices", "expected_note"),
    [
        ({"folder": ["buses", "trip/Oslo/"]}, [0, 1, 2], None),
        ({"folder": "Buses"}, [0, 1], "no folder 'Buses' in that letter case"),
        ({"folder": "busses"}, [], "no folder 'busses' in 'filtered-scans'; did you mean 'buses'?"),
        ({"folder": "oslo"}, [], "did you mean 'trip/Oslo'?"),
        ({"folder": ["buses", "zebras"]}, [0, 1], "no folder 'zebras'"),
        ({"where": ["year==1952"]}, [1, 4], None),
        ({"where": ["year=1952.0"]}, [1, 4], None),
        ({"where": ["year = '1950'"]}, [0], None),
        ({"where": ["year<>1952"]}, [0, 2, 3], None),
        ({"where": ["year=1900"]}, [], "no image has the value '1900'"),
        ({"where": ["year=1950", "year=1952"]}, [], "must pass every test"),
        ({"where": ["year>=1950"]}, [0, 1, 4], "2 cells ('c. 1955', 'unknown') are not numbers"),
        ({"where": ["year=>1951"]}, [1, 4], "2 cells"),
        ({"where": ["price>$100"]}, [1], "1 cell ('n/a') is not a number"),
        ({"where": ["price=12.5"]}, [0, 4], None),
        ({"where": ["price="]}, [3], None),
        ({"where": ["shelf=1.10"]}, [1], "1 cell ('1.1') with other digits"),
        ({"where": ["shelf=7"]}, [3], "1 cell ('007') with other digits"),
        ({"where": ["shelf==1+1"]}, [4], None),
        ({"where": ["weight>5"]}, [1, 2], "'1,250' may be 1250 or 1.25"),
        ({"where": ["weight=1250"]}, [], "'1,250' may be 1250 or 1.25"),
        ({"where": ["taken=25.03.1952"]}, [1], None),
        ({"where": ["taken=1952"]}, [0, 1], None),
        ({"where": ["scanned>2019-12-31 22:00"]}, [0, 1, 2, 4], None),
        (
            {"where": ["scanned>2020-03-25 12:00"]},
            [2],
            "2 cells ('2020-03-25', 'March 2020') with too imprecise",
        ),
        ({"where": ["scanned>=2020"]}, [0, 1, 2], None),
        ({"where": ["scanned=2020-03"]}, [0, 1], None),
        ({"where": ["scanned<=2020-03-25"]}, [0, 4], "1 cell ('March 2020') with too imprecise a date"),
        ({"taken_from": "1952", "taken_to": "1952"}, [0, 1], "1 cell ('c. 1955')"),
        ({"taken_from": "1952-03", "taken_to": "1961-07-31"}, [1, 4], "left out 1 dated only to a year"),
        ({"taken_from": "2019"}, [2, 3], "used the file's date"),
    ],
    ids=str,
)
def test_a_filter_selects_images_and_reports_uncomparable_values(
    scans, conditions, expected_indices, expected_note
):
    filter = Filter(**conditions)
    notes = " ".join(scans.get_filter_notes(filter))
    assert {image.name for image in scans.images(filter)} == {NAMES[index] for index in expected_indices}
    assert expected_note in notes if expected_note else not notes


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("year>=soon", "'soon' is not a number"),
        ("price>1,250", "'1,250' may be 1250 or 1.25"),
        ("price<2020-01-01", "no value is a date"),
        ("printed>=2020-01-15", "'01/02/2020' may be 2020-02-01 or 2020-01-02"),
        ("yaer=1950", "there is no field 'yaer'"),
    ],
)
def test_an_invalid_or_ambiguous_condition_is_rejected(scans, condition, expected):
    with pytest.raises(KeyblockError, match=expected):
        list(scans.images(Filter(where=[condition])))


def test_more_than_100_folders_are_refused():
    with pytest.raises(KeyblockError, match="folder: give a folder name, or a list of up to 100"):
        Filter.parse({"folder": ["a"] * 101})


def test_the_taken_field_overrides_exif_dates_in_a_sorted_listing(scans):
    assert [(image.name, image.taken) for image in scans.images(sort="taken")] == [
        ("buses/0.jpg", "1952"),
        ("buses/1.jpg", "1952-03-25"),
        ("4.jpg", "1961-07"),
        ("trip/3.jpg", "2019-05-06T07:08:09"),
        ("trip/Oslo/2.jpg", "2019-05-06T07:08:09"),
    ]


def test_the_command_accepts_several_folders_and_prints_notes_to_stderr(command, scans):
    process = command.start("images", scans.name, "--folder", "buses", "--folder", "zebras", "--json")
    output, errors = process.communicate()
    assert (len(output.splitlines()), errors) == (2, "there is no folder 'zebras' in 'filtered-scans'\n")


def test_the_command_refuses_a_repeated_scalar_option(command, scans):
    line = command.run_failing("images", scans.name, "--min-width", 1, "--min-width", 9)
    assert "--min-width takes one value, got 1, 9" in line
