"""Write ordering on real processes: an embedded library that is closed and reopened, and a real cluster."""

import re
import signal
import time

from keyblock import Keyblock
from tests.cluster import wait_until
from tests.photos import encode_image, make_scene
from tests.write_model import WriteDriver


class RealSystem:
    """A restart closes the library, which in embedded mode kills the running steps."""

    def __init__(self, settings):
        self._arguments = [settings.get(f"KEYBLOCK_{name}") for name in ("DATA", "SERVER", "TOKEN")]
        self.library = Keyblock(*self._arguments)

    def call(self, *args, **fields):
        return self.library.connection.call(*args, **fields)

    def run_some_steps(self):
        time.sleep(0.1)

    def restart(self):
        self.library.close()
        self.library = Keyblock(*self._arguments)


def test_random_writes_end_equal_to_a_dictionary(settings, new_collection):
    system = RealSystem(settings)
    driver = WriteDriver(system, new_collection.name, seed=100)
    driver.run(40)
    driver.assert_final_state()
    system.library.close()


def write_versions(directory, image_count):
    """Write `v0/` and `v1/`, which have the same names and other bytes."""
    for version in range(2):
        (directory / f"v{version}").mkdir()
        content = encode_image(make_scene(seed=version))
        for index in range(image_count):
            (directory / f"v{version}/{index:04}.jpg").write_bytes(content + str(index).encode())


def test_an_interrupted_replacement_does_not_undo_later_writes(command, library, new_collection, tmp_path):
    write_versions(tmp_path, 1024)
    new_collection.add(tmp_path / "v0")
    expected = {image.name: image.sha256 for image in new_collection.images()}
    process = command.start("add", new_collection.name, tmp_path / "v1", "--replace")
    [job] = wait_until(
        lambda: [job for job in library.jobs(new_collection.name) if not job.finished and job.total > 128],
        poll_seconds=0.005,
    )

    process.send_signal(signal.SIGINT)

    message = process.communicate()[1]
    assert process.returncode == 130
    assert re.search(rf"Job {job.id} (is paused|continues on the server).*job cancel {job.id}", message)
    new_collection.add(tmp_path / "v0", replace=True)
    new_collection.remove("0200.jpg")
    library.job(job.id).wait()
    del expected["0200.jpg"]
    assert {image.name: image.sha256 for image in new_collection.images()} == expected
