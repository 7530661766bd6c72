"""Setting fields from tables, reloading a CSV export, and deleting fields."""

import csv
import io
from datetime import date

import pytest

from keyblock import Filter, KeyblockError
from keyblock.api import operations as ops
from keyblock.api.schemas.base import Upload
from tests.photos import build_exif_block, encode_image, make_scene
from tests.tables.workbooks import build_ods, build_xlsx

NAMES = ["trip/0042.jpg", "trip/0107.jpg"]
WORKBOOK = {"Notes": [["Scanned in May"]], "Photos": [["name", "place"], [42, "Oslo"], [107, "Bergen"]]}


@pytest.fixture
def trip(new_collection):
    exif = build_exif_block("2019:05:06 07:08:09", Make="Epson")
    new_collection.add_bytes(
        [
            (NAMES[0], encode_image(make_scene(seed=1), exif=exif)),
            (NAMES[1], encode_image(make_scene(seed=2))),
        ]
    )
    return new_collection


def set_table(collection, content, **options):
    upload = Upload("table", io.BytesIO(content if isinstance(content, bytes) else content.encode()))
    return collection.connection.call(ops.SET_FIELDS, [upload], collection=collection.name, **options)


def get_fields(collection):
    return [image.fields for image in collection.images()]


def read_export(collection):
    return list(csv.reader(io.StringIO(collection.images_csv().read().decode("utf-8-sig"), newline="")))


def format_csv(rows):
    buffer = io.StringIO()
    csv.writer(buffer).writerows(rows)
    return buffer.getvalue()


def test_tables_of_every_format_and_style_of_name_set_the_same_fields(trip):
    tables = [
        "name,place\nC:\\photos\\trip\\0042.jpg,Oslo\nC:\\photos\\trip\\0107.jpg,Bergen",
        "name,place\n/home/me/photos/trip/0042.jpg,Oslo\nphotos/trip/0107.jpg,Bergen",
        "name,place\n42,Oslo\n107,Bergen",
        "place;Datei\nOslo;0042.jpg\nBergen;0107.jpg",
        ",name,place\n0,0042.jpg,Oslo\n1,0107.jpg,Bergen",
        ",place\n0042.jpg,Oslo\n0107.jpg,Bergen",
        build_xlsx(WORKBOOK),
        build_ods(WORKBOOK),
    ]
    for table in tables:
        assert set_table(trip, table).changed == 2
        assert get_fields(trip) == [{"place": "Oslo"}, {"place": "Bergen"}]
        assert trip.delete_field("PLACE") == 2
        assert (get_fields(trip), trip.facets().fields) == ([{}, {}], [])


def test_a_workbook_sets_capture_dates_and_reports_skipped_sheets(trip):
    header = ["name", "year", "taken"]
    sheets = {"A": [header, [NAMES[0], 1952, date(1952, 3, 25)]], "B": [header, [NAMES[1], 1953]]}
    report = set_table(trip, build_xlsx(sheets))
    assert report.notes == ["only the sheet 'A' was read, though 'B' also names images"]
    assert [(i.taken, i.fields["year"]) for i in trip.images(Filter(taken_to="1960"))] == [
        ("1952-03-25", "1952")
    ]


def test_an_unusable_table_is_rejected_with_the_cause_and_changes_nothing(trip):
    causes = {
        "": "the table is empty",
        "name,place\n": "a header but no rows",
        "name,place\nx.jpg,Oslo": "matches no image: the column 'name' has names such as 'x.jpg'",
        "Datei,Ort\nx.jpg,Oslo": "matches no image: no column",
        "0042.jpg,Oslo\n0107.jpg,Bergen": "no header row",
        "name\n0042.jpg": "no column besides the image names",
        "name,place\n0042.jpg,Oslo\n0107.jpg,Paris, Texas": "line 3 has more cells",
        "name,,place\n0042.jpg,x,Oslo": "column 2 has a value on line 2 but no title",
        "name,place,Place\n0042.jpg,a,b": "two columns",
        ",name,place\nx,0042.jpg,Oslo": "column 1 has a value on line 2 but no title",
        f"name,{','.join(map(str, range(1000, 1201)))}\n0042.jpg,x": "this table would make 201",
    }
    for table, cause in causes.items():
        with pytest.raises(KeyblockError, match=cause):
            set_table(trip, table)
    assert get_fields(trip) == [{}, {}]


def test_an_ambiguous_date_is_stored_as_text_and_sets_no_capture_date(trip):
    [note] = set_table(trip, "name,place,taken\n0107.jpg,Oslo,01/02/1952").notes
    assert "'01/02/1952' may be 1952-02-01 or 1952-01-02" in note
    image = trip.image(NAMES[1])
    assert (image.taken, image.fields) == (None, {"place": "Oslo", "taken": "01/02/1952"})


def test_a_date_filter_notes_that_no_image_has_a_date(new_collection):
    new_collection.add_bytes([("a.jpg", encode_image(make_scene(seed=1)))])
    set_table(new_collection, "name,Date taken\na.jpg,1952")
    assert "set a field titled taken" in new_collection.get_filter_notes(Filter(taken_from="1950"))[0]


def test_an_empty_camera_column_does_not_mark_a_table_as_an_export(trip):
    set_table(trip, "name,camera,complexity\n0107.jpg,,high")
    assert get_fields(trip) == [{}, {"complexity": "high"}]


def test_the_row_of_a_missing_image_is_not_applied_to_one_with_leading_zeros(trip):
    report = set_table(trip, "name,place\ntrip/42.jpg,Rome\ntrip/0042.jpg,Oslo")
    assert (report.unknown_names, get_fields(trip)[0]) == (["trip/42.jpg"], {"place": "Oslo"})


def test_an_export_loaded_again_changes_nothing(trip):
    trip.add_bytes([("=1+1.jpg", encode_image(make_scene(seed=3)))])
    header = ["file", "=note", "camera", "name", "taken"]
    rows = [
        [NAMES[0], '-a, b\n"c"', "Leica", "Anna"],
        [NAMES[1], "''=1", "", "", "c. 1955"],
        ["=1+1.jpg", "@x", "", "", "1952"],
    ]
    set_table(trip, format_csv([header, *rows]))
    export, images = trip.images_csv().read(), list(trip.images())
    assert [image.fields["=note"] for image in images] == ["@x", '-a, b\n"c"', "'=1"]

    report = set_table(trip, export)

    assert (report.changed, report.unknown, list(trip.images())) == (0, 0, images)
    assert trip.images_csv().read() == export


def test_an_edited_export_changes_only_the_edited_cells(trip):
    header, first, second = read_export(trip)
    second[header.index("taken")], second[header.index("complexity")] = "March 1952", "1.5"
    report = set_table(trip, format_csv([[*header, "place"], [*first, "Oslo"], second]))
    assert get_fields(trip) == [{"place": "Oslo"}, {"taken": "1952-03"}]
    assert report.notes[0].startswith("ignored the built-in columns width, height, bytes")


def test_built_in_titles_are_fields_only_where_the_values_are_the_users_own(trip):
    header, first, _ = read_export(trip)
    width = first[header.index("width")]
    set_table(trip, f"name,width,complexity,format\n{NAMES[0]},{width},1.5,35 mm")
    assert get_fields(trip) == [{"format": "35 mm"}, {}]


def test_an_export_with_the_file_date_and_a_taken_field_keeps_the_field(trip):
    header, first, second = read_export(trip)
    set_table(trip, format_csv([[*header, "taken"], [*first, "1952"], second]))
    assert [image.taken for image in trip.images()] == ["1952", None]


def test_the_row_of_a_missing_image_is_not_applied_to_one_in_the_top_directory(trip):
    trip.add_bytes([("a.jpg", encode_image(make_scene(seed=3)))])
    report = set_table(trip, "name,place\nold/a.jpg,Rome\na.jpg,Oslo")
    assert (report.unknown_names, trip.image("a.jpg").fields) == (["old/a.jpg"], {"place": "Oslo"})


def test_setting_fields_waits_for_a_pending_upload(trip):
    upload = Upload("new.jpg", io.BytesIO(encode_image(make_scene(seed=3))))
    trip.connection.call(ops.ADD_IMAGES, [upload], collection=trip.name)
    assert set_table(trip, "name,place\nnew.jpg,Oslo").updated == 1


def test_the_command_reports_the_encoding_takes_overrides_and_deletes_fields(command, trip, tmp_path):
    table = tmp_path / "fields.csv"
    table.write_bytes("name,place\n0042.jpg,Москва\n".encode("cp1251"))
    assert "the file was read as cp1251" in command.start("fields", trip.name, table).communicate()[1]
    table.write_bytes("name,copy,place\n0042.jpg,0107.jpg,Łódź\n".encode("cp1250"))
    assert (
        command.run_json("fields", trip.name, table, "--key", "copy", "--encoding", "cp1250")["key"] == "copy"
    )
    assert command("fields", trip.name, "--delete", "name") == "Deleted name from 1 images.\n"
    assert get_fields(trip) == [{"place": "Москва"}, {"place": "Łódź"}]
