import csv
import io

import pytest
from PIL import Image

from keyblock import Filter, KeyblockError
from keyblock.api import operations as ops
from tests.photos import build_exif_block, encode_image, make_scene

CLEAN_TABLE = "name,place,year\nold/a.jpg,Tromsø,1950\nold/b.jpg,Oslo,1961.5\nc.jpg,=1+1,\n"


@pytest.fixture
def album(new_collection):
    new_collection.add_bytes(
        [
            (
                "old/a.jpg",
                encode_image(
                    make_scene(seed=1),
                    exif=build_exif_block("2001:05:06 07:08:09", Make="Nikon", Model="D90"),
                ),
            ),
            (
                "old/b.jpg",
                encode_image(
                    make_scene(600, 400, seed=2), exif=build_exif_block("2002:12:31 23:59:59", Make="Canon")
                ),
            ),
            ("older/d.png", encode_image(make_scene(seed=4), "PNG")),
            ("c.jpg", encode_image(make_scene(seed=3))),
        ]
    )
    return new_collection


def set_table(collection, tmp_path, content):
    (tmp_path / "table.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return collection.set_fields(tmp_path / "table.csv")


@pytest.mark.parametrize("sort", ["name", "-name", "complexity", "-complexity", "taken", "-taken"])
def test_pages_list_every_image_once_in_order(scenes, sort):
    listed, cursor = [], None
    while cursor or not listed:
        page = scenes.connection.call(
            ops.LIST_IMAGES, collection=scenes.name, sort=sort, limit=17, cursor=cursor
        )
        listed += page.images
        cursor = page.next_cursor

    def get_sort_key(image):
        return getattr(image, sort.removeprefix("-")) or "", image.name

    assert len({image.name for image in listed}) == len(listed) == page.total == 150
    assert listed == sorted(listed, key=get_sort_key, reverse=sort.startswith("-"))


def test_each_filter_option_selects_the_matching_images(album, tmp_path):
    set_table(album, tmp_path, CLEAN_TABLE)
    cases = [
        (Filter(folder="old"), ["old/a.jpg", "old/b.jpg"]),
        (Filter(contains="D.PNG"), ["older/d.png"]),
        (Filter(camera="nikon d9"), ["old/a.jpg"]),
        (Filter(taken_from="2002"), ["old/b.jpg"]),
        (Filter(taken_to="2002-12-31"), ["old/a.jpg", "old/b.jpg"]),
        (Filter(taken_to="2002-11"), ["old/a.jpg"]),
        (Filter(min_width=600), ["old/b.jpg"]),
        (Filter(max_bytes=1), []),
        (Filter(where=["Place=TROMSØ"]), ["old/a.jpg"]),
        (Filter(where=["year>1950"]), ["old/b.jpg"]),
        (Filter(where=["place!=Oslo", "year<=2000"]), ["old/a.jpg"]),
    ]
    for filter, expected in cases:
        assert [image.name for image in album.images(filter)] == expected


def test_complexity_is_filtered_and_binned(scenes):
    threshold = sorted(image.complexity for image in scenes.images())[1]
    assert len(list(scenes.images(Filter(max_complexity=threshold)))) == 2
    assert sum(bin.images for bin in scenes.facets().complexity) == 150


def test_a_small_collection_lists_no_complexity_and_gives_the_reason(album):
    reason, complexity_filter = album.info().complexity_reason, Filter(max_complexity=1e9)
    assert "too small" in reason
    assert {(i.complexity, i.percentile, i.complexity_reason) for i in album.images()} == {
        (None, None, reason)
    }
    assert not list(album.images(complexity_filter))
    assert reason in album.get_filter_notes(complexity_filter)[0]
    assert album.facets().complexity == []


@pytest.mark.parametrize(
    "table",
    [
        ("\ufeff" + CLEAN_TABLE.replace("\n", "\r\n\r\n")).encode(),
        ("Photo list;;\n;;\n" + CLEAN_TABLE.replace(",", ";").replace("name", "File Name")).encode("cp1252"),
        CLEAN_TABLE.replace(",", "\t").replace("old/", "OLD\\").encode("utf-16"),
        CLEAN_TABLE.replace("old/", "").replace(".jpg", "").encode(),
    ],
)
def test_spreadsheet_dialects_and_encodings_set_the_same_fields(album, tmp_path, table):
    assert set_table(album, tmp_path, table).updated == 3
    assert [image.fields for image in album.images()] == [
        {"place": "=1+1"},
        {"place": "Tromsø", "year": "1950"},
        {"place": "Oslo", "year": "1961.5"},
        {},
    ]


def test_a_date_field_with_operators_in_its_title_can_be_filtered(album, tmp_path):
    set_table(album, tmp_path, "name;scanned <day>\nc.jpg;25.03.2020\nold/a.jpg;01.02.2020\n")
    filter = Filter(where=["scanned <day> < 2020-02-02"])
    assert [image.name for image in album.images(filter)] == ["old/a.jpg"]


def test_a_table_reports_unknown_names_and_rejects_conflicting_rows(album, tmp_path):
    assert set_table(album, tmp_path, "name,place\nc.jpg,Oslo\nx.jpg,Rome\n").unknown_names == ["x.jpg"]
    with pytest.raises(KeyblockError, match="line 3 gives other values"):
        set_table(album, tmp_path, "name,place\nc.jpg,Bern\nc.jpg,Rome\n")
    assert album.image("c.jpg").fields == {"place": "Oslo"}


def test_the_export_keeps_formulas_as_text(album, tmp_path):
    set_table(album, tmp_path, CLEAN_TABLE)
    rows = list(csv.DictReader(io.StringIO(album.images_csv().read().decode("utf-8-sig"))))
    assert [(row["name"], row["place"]) for row in rows[:2]] == [("c.jpg", "'=1+1"), ("old/a.jpg", "Tromsø")]


def test_facets_count_folders_and_cameras(album):
    facets = album.facets()
    assert [(folder.value, folder.images) for folder in facets.folders] == [("old", 2), ("older", 1)]
    assert [camera.value for camera in facets.cameras] == ["Canon", "Nikon D90"]


def test_a_thumbnail_is_small_and_has_no_exif(album):
    thumbnail = Image.open(io.BytesIO(album.thumbnail("old/b.jpg", size=60)))
    assert (thumbnail.size, dict(thumbnail.getexif())) == ((60, 40), {})


def test_the_codebook_counts_every_block_and_shows_a_patch(scenes):
    keyblocks = list(scenes.keyblocks())
    patch = scenes.connection.call(ops.GET_PATCH, collection=scenes.name, code=keyblocks[0].code).read()

    assert sum(keyblock.blocks for keyblock in keyblocks) == 150 * 36
    assert Image.open(io.BytesIO(patch)).width == 20
