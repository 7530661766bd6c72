"""The message and the stored state after an interrupted `add` or `import`."""

import subprocess
import threading

import pytest

from keyblock.api import operations as ops
from keyblock.collection.handle import write_tombstone
from keyblock.errors import Unavailable
from keyblock.imaging.chunking import MAX_CHUNK_FILE_COUNT
from keyblock.storage.directory import DirectoryStore
from tests.commands import Command
from tests.photos import encode_image, make_scene


def generate_then_interrupt(file_count):
    content = encode_image(make_scene(seed=1))
    yield from ((f"{index}.jpg", content) for index in range(file_count))
    raise KeyboardInterrupt


def test_an_interruption_before_any_upload_reports_that_the_job_has_ended(new_collection):
    with pytest.raises(KeyboardInterrupt) as interruption:
        new_collection.add_bytes(generate_then_interrupt(3))
    interruption.match(rf"0 files were accepted; .* Job {new_collection.name}\.\w+ has ended")


def test_an_interruption_counts_the_accepted_files(library, new_collection):
    with pytest.raises(KeyboardInterrupt) as interruption:
        new_collection.add_bytes(generate_then_interrupt(MAX_CHUNK_FILE_COUNT + 3))
    [job] = [job for job in library.jobs(new_collection.name) if job.kind == "import"]
    interruption.match(rf"{MAX_CHUNK_FILE_COUNT} files were accepted; .* Job {job.id} ")
    assert library.job(job.id).wait().counts["indexed"] == MAX_CHUNK_FILE_COUNT


def test_an_outage_is_retried_in_the_thread_that_ctrl_c_interrupts(new_collection, monkeypatch):
    call, calling_threads = new_collection.connection.backend.call, []

    def refuse_parts(operation, *arguments):
        if operation is ops.ADD_PART:
            calling_threads.append(threading.current_thread())
            if len(calling_threads) == 2:
                raise KeyboardInterrupt
            raise Unavailable("connection refused")
        return call(operation, *arguments)

    monkeypatch.setattr(new_collection.connection.backend, "call", refuse_parts)
    with pytest.raises(KeyboardInterrupt, match="0 files were accepted"):
        new_collection.add_bytes([("a.jpg", encode_image(make_scene(seed=1)))])
    assert calling_threads[1] is threading.main_thread()


@pytest.mark.parametrize(("answer", "is_deleted"), [("y\n", True), ("n\n", False), ("", False)])
def test_delete_asks_about_the_objects_of_an_interrupted_import(tmp_path, answer, is_deleted):
    command, store = Command({"KEYBLOCK_DATA": str(tmp_path)}), DirectoryStore(tmp_path / "store")
    write_tombstone(store, "photos", None)
    store.put(f"data/photos/{'0' * 16}/staged", b"")

    result = subprocess.run(
        [command.program, "delete", "photos"], env=command.env, input=answer, text=True, capture_output=True
    )

    assert (result.returncode == 0, not any(store.list("data/"))) == (is_deleted, is_deleted)
    assert ("there is no collection named 'photos'" in result.stderr) != is_deleted
