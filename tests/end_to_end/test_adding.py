import shutil
import tarfile
import unicodedata

import pytest

from keyblock import Example, KeyblockError
from tests.photos import COPY_ENCODERS, encode_image, make_scene, write_scenes


def get_counts(report):
    return report.indexed, report.unchanged, report.skipped, report.failed


def list_names(collection):
    return [image.name for image in collection.images()]


def test_report_counts_every_file_and_invalid_files_fail_individually(new_collection, tmp_path):
    expected = write_scenes(tmp_path, range(5))
    (tmp_path / "damaged.jpg").write_bytes(encode_image(make_scene())[:900])
    (tmp_path / "empty.png").touch()
    (tmp_path / ".DS_Store").write_bytes(b"x")

    report = new_collection.add(tmp_path)

    assert get_counts(report) == (5, 0, 1, 2)
    assert [(p.name, p.status) for p in report.problems] == [
        (".DS_Store", "skipped"),
        ("damaged.jpg", "failed"),
        ("empty.png", "failed"),
    ]
    assert "truncated" in report.problems[1].reason
    assert list_names(new_collection) == expected


def test_repeated_add_uploads_no_file(new_collection, scene_directory, monkeypatch):
    new_collection.add(scene_directory)
    backend, uploads = new_collection.connection.backend, []
    call = backend.call
    monkeypatch.setattr(
        backend, "call", lambda op, request, files=(): uploads.extend(files) or call(op, request, files)
    )

    assert get_counts(new_collection.add(scene_directory)) == (0, 150, 0, 0)
    assert uploads == []


def test_name_collision_renames_the_new_file(new_collection):
    first, second = encode_image(make_scene(seed=1)), encode_image(make_scene(seed=2))
    new_collection.add_bytes([("a.jpg", first)])

    [problem] = new_collection.add_bytes([("a.jpg", second)]).problems

    [renamed] = set(list_names(new_collection)) - {"a.jpg"}
    assert renamed in problem.reason
    assert (new_collection.original("a.jpg"), new_collection.original(renamed)) == (first, second)
    assert get_counts(new_collection.add_bytes([("a.jpg", first), ("a.jpg", second)])) == (0, 2, 0, 0)


def test_replace_option_keeps_the_fields(new_collection, tmp_path):
    new_collection.add_bytes([("a.jpg", encode_image(make_scene(seed=1)))])
    (tmp_path / "fields.csv").write_text("name,place\na.jpg,Oslo\n")
    new_collection.set_fields(tmp_path / "fields.csv")

    new_collection.add_bytes([("a.jpg", encode_image(make_scene(seed=2)))], replace=True)

    assert list_names(new_collection) == ["a.jpg"]
    assert new_collection.original("a.jpg") == encode_image(make_scene(seed=2))
    assert new_collection.image("a.jpg").fields == {"place": "Oslo"}


def test_two_files_of_one_import_never_replace_each_other(new_collection):
    new_collection.add_bytes(
        [("a.jpg", encode_image(make_scene(seed=seed))) for seed in (1, 2)], replace=True
    )
    assert new_collection.info().images == 2


@pytest.mark.parametrize("stored_seed", [1, 2, 3])
def test_replace_option_keeps_both_colliding_files_of_one_import(new_collection, stored_seed):
    files = [("a.jpg", encode_image(make_scene(seed=seed))) for seed in (1, 2)]
    new_collection.add_bytes([("a.jpg", encode_image(make_scene(seed=stored_seed)))])

    report = new_collection.add_bytes(files, replace=True)

    assert [new_collection.original(name) for name in reversed(list_names(new_collection))] == [
        data for _, data in files
    ]
    assert any("both are kept" in problem.reason for problem in report.problems)
    second_report = new_collection.add_bytes(files, replace=True)
    assert (second_report.unchanged, second_report.problems) == (2, [])


@pytest.mark.parametrize("archive_format", ["zip", "gztar"])
def test_archive_members_are_named_like_directory_files(new_collection, tmp_path, archive_format):
    expected = write_scenes(tmp_path / "photos", range(6))
    new_collection.add(shutil.make_archive(tmp_path / "archive", archive_format, tmp_path / "photos"))
    assert list_names(new_collection) == expected


def test_parent_segments_are_removed_from_archive_paths(new_collection, tmp_path):
    write_scenes(tmp_path, [0])
    with tarfile.open(tmp_path / "archive.tar", "w") as archive:
        archive.add(tmp_path / "0/0000.jpg", "../../up.jpg")
    new_collection.add(tmp_path / "archive.tar")
    assert list_names(new_collection) == ["up.jpg"]


def test_special_characters_in_names_are_preserved_in_both_unicode_forms(new_collection):
    special_names = ["Ærø café.jpg", "🌊/b.JPG", '=1+1 "<b>" & 100%.jpg', "a;b?c#d+e.jpg"]
    new_collection.add_bytes(
        (unicodedata.normalize("NFD", n), encode_image(make_scene(seed=i)))
        for i, n in enumerate(special_names)
    )

    assert sorted(list_names(new_collection)) == sorted(special_names)
    for seed, name in enumerate(special_names):
        assert new_collection.original(unicodedata.normalize("NFD", name)) == encode_image(
            make_scene(seed=seed)
        )


def test_collection_works_after_its_source_is_deleted(new_collection, tmp_path):
    write_scenes(tmp_path / "photos", range(4))
    new_collection.add(tmp_path / "photos")
    shutil.rmtree(tmp_path / "photos")

    assert new_collection.train(grid=3).settings.grid == 3
    assert len(new_collection.search(Example(name="0/0000.jpg")).matches) == 3


@pytest.mark.parametrize(("size", "identical"), [(0, False), (1, False), (5, False), (5, True)])
def test_tiny_collections_answer_every_method(new_collection, size, identical):
    new_collection.add_bytes(
        (f"{i}.jpg", encode_image(make_scene(seed=0 if identical else i))) for i in range(size)
    )

    for method in new_collection.info().methods:
        result = new_collection.search(encode_image(make_scene()), method=method)
        assert len(result.matches) == size
        [example] = result.examples
        assert example.complexity is None
        assert example.reason
        if identical:
            assert [match.name for match in result.matches] == [f"{i}.jpg" for i in range(size)]


def test_removal_is_immediate_and_an_unknown_name_removes_nothing(new_collection, tmp_path):
    names = write_scenes(tmp_path, range(30))
    new_collection.add(tmp_path)

    with pytest.raises(KeyblockError, match="no image named 'nothing"):
        new_collection.remove(names[0], "nothing.jpg")
    assert new_collection.remove(names[0]) == 1

    assert sorted(m.name for m in new_collection.search(tmp_path / names[0], k=100).matches) == names[1:]


def test_deleted_collection_name_can_be_reused(new_collection, library):
    new_collection.add_bytes([("a.jpg", encode_image(make_scene()))])

    assert new_collection.delete() == 1

    assert new_collection.name not in [info.name for info in library.collections().collections]
    assert new_collection.create().images == 0


def test_retry_reprocesses_failed_files(new_collection, library):
    new_collection.add_bytes(
        [("a.jpg", encode_image(make_scene())), ("damaged.jpg", encode_image(make_scene())[:900])]
    )
    [info] = library.jobs(new_collection.name)
    job = library.job(info.id)

    job.retry()

    assert job.wait().counts == {"indexed": 1, "unchanged": 0, "skipped": 0, "failed": 1}
    assert [problem.name for problem in job.problems()] == ["damaged.jpg"]


def test_every_sample_format_is_indexed(new_collection, data):
    directories = [path for path in (data / "formats").iterdir() if path.is_dir() and path.name != "licences"]
    report = new_collection.add(*directories)
    assert get_counts(report) == (sum(len(list(directory.iterdir())) for directory in directories), 0, 0, 0)


@pytest.mark.parametrize("copy", COPY_ENCODERS)
def test_reencoded_copy_ranks_its_original_first(wang, data, copy):
    from keyblock.imaging.decode import decode_image

    for name in list_names(wang)[::160]:
        query = COPY_ENCODERS[copy](decode_image((data / "wang/database" / name).read_bytes()).pixels)
        assert wang.search(query, k=1).matches[0].name == name
