"""Files that hang their decoder, or kill a whole worker, in both modes."""

import io
import secrets

import psutil
import pytest

from keyblock import Keyblock
from keyblock.api import operations as ops
from keyblock.api.schemas.base import Upload
from tests.cluster import Program, wait_until
from tests.cluster_mode.faults import (
    BLOCKING_IMAGE,
    CRASHING_IMAGE,
    RECOVERY_TIMEOUT_SECONDS,
    generate_photos,
)
from tests.processes import KEYBLOCK


@pytest.fixture(params=["embedded", "cluster"])
def deployment(request, faults, tmp_path):
    """Return a function from extra settings to a library, and a stopped program that would run its steps."""
    programs = []

    def create_deployment(**settings):
        if request.param == "cluster":
            cluster = request.getfixturevalue("cluster")
            cluster.workers[0].kill()
            programs.append(cluster.create_worker(2, **settings))
            return request.getfixturevalue("remote_library"), programs[-1]
        env = faults.env | settings | {"KEYBLOCK_DATA": tmp_path / "data"}
        programs.append(Program(tmp_path / "server", [*KEYBLOCK, "serve", "--port", 0], env, lambda: True))
        library = Keyblock(tmp_path / "data")
        library.connection.backend.runner.close()  # This process only accepts writes.
        return library, programs[-1]

    yield create_deployment
    for program in programs:
        program.kill()


def upload_files(library, files):
    """Return the collection and the job, without waiting for it."""
    collection = library.collection(f"test-{secrets.token_hex(4)}")
    uploads = [Upload(name, io.BytesIO(content)) for name, content in files]
    return collection, library.job(
        library.connection.call(ops.ADD_IMAGES, uploads, collection=collection.name).id
    )


def has_exited(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_decoder_hang_fails_only_its_file(deployment, faults):
    library, program = deployment(KEYBLOCK_STEP_TIMEOUT_SECONDS=5)
    faults.enable_fault("hang")
    collection, job = upload_files(library, [generate_photos()[0], ("hangs.jpg", BLOCKING_IMAGE)])
    program.start()

    wait_until(lambda: job.info().finished, 240)

    [problem] = job.problems()
    assert (problem.name, problem.status, "timed out" in problem.reason) == ("hangs.jpg", "failed", True)
    assert [image.name for image in collection.images()] == [generate_photos()[0][0]]
    wait_until(
        lambda: all(has_exited(int(pid)) for pid in faults.list_events("blocked")), RECOVERY_TIMEOUT_SECONDS
    )


def test_cancellation_kills_a_hung_step(deployment, faults):
    library, program = deployment()
    faults.enable_fault("hang")
    _, job = upload_files(library, [("hangs.jpg", BLOCKING_IMAGE)])
    program.start()
    pid = faults.wait_for_blocked_pid()

    job.cancel()

    wait_until(lambda: has_exited(pid), RECOVERY_TIMEOUT_SECONDS)
    faults.disable_all()
    job.retry()
    wait_until(lambda: job.info().finished)
    assert job.info().counts["indexed"] == 1


def test_worker_crash_fails_only_the_file_that_caused_it(deployment, faults):
    library, program = deployment()
    collection, job = upload_files(library, [generate_photos()[0], ("crashes.jpg", CRASHING_IMAGE)])

    def restart_until_finished():
        if not program.is_running:
            program.launch()
            faults.enable_fault("crash-worker", program.process.pid)
        return job.info().finished

    wait_until(restart_until_finished, 280)

    assert [(problem.name, problem.status) for problem in job.problems()] == [("crashes.jpg", "failed")]
    assert [image.name for image in collection.images()] == [generate_photos()[0][0]]
