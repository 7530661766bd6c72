"""docker-compose.yml and deploy/, as far as they can be run without a Docker engine."""

import hashlib
import json
import os
import re
import shutil
import stat
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

import keyblock
from keyblock import Keyblock
from keyblock.errors import Forbidden, Unauthorized
from keyblock.jobs.warmup import compile_kernels
from keyblock_gateway.server import GRACE_SECONDS
from keyblock_worker.application import SHUTDOWN_GRACE_SECONDS
from tests.cluster import Program, wait_until
from tests.photos import write_scenes
from tests.processes import build_environment, find_free_port
from tests.requirements import require_program

ROOT = Path(__file__).parents[2]
REQUIRED_SECRETS = ["KEYBLOCK_TOKEN", "REDIS_PASSWORD", "MINIO_ROOT_USER", "MINIO_ROOT_PASSWORD"]
VOLUME = "/var/lib/keyblock"


@pytest.fixture
def project_directory(tmp_path):
    """Return a copy of the deployment files, with generated secrets."""
    shutil.copytree(ROOT / "deploy", tmp_path / "deploy")
    shutil.copy(ROOT / "docker-compose.yml", tmp_path)
    make_secrets(tmp_path)
    return tmp_path


def make_secrets(project_directory, **variables):
    """Return what the script prints. -S leaves only the standard library."""
    command = [sys.executable, "-S", project_directory / "deploy/make_secrets.py"]
    return subprocess.check_output(command, env=build_environment(variables), text=True)


def read_secrets(project_directory):
    return dict(line.split("=") for line in (project_directory / ".env").read_text().splitlines())


def run_compose_config(project_directory, **variables):
    command = [require_program("docker-compose"), "config", "--format", "json"]
    return subprocess.run(
        command,
        cwd=project_directory,
        env={"HOME": project_directory, **variables},
        capture_output=True,
        text=True,
    )


def load_services(project_directory, **variables):
    result = run_compose_config(project_directory, **variables)
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout.replace("$$", "$"))["services"]


def read_image_environment():
    dockerfile = (ROOT / "deploy/Dockerfile").read_text()
    variables = dict(re.findall(r"^ENV (\w+)=(\S+)$", dockerfile, re.MULTILINE))
    return variables | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}


def test_secrets_are_private_random_and_never_overwritten(project_directory):
    first = read_secrets(project_directory)
    assert stat.S_IMODE((project_directory / ".env").stat().st_mode) == 0o600
    make_secrets(project_directory)
    assert read_secrets(project_directory) == first

    (project_directory / ".env").unlink()
    make_secrets(project_directory)
    all_values = [*first.values(), *read_secrets(project_directory).values()]
    assert len(set(all_values)) == len(all_values)
    assert min(map(len, all_values)) >= 32


@pytest.mark.parametrize("name", REQUIRED_SECRETS)
def test_no_secret_has_a_default(project_directory, name):
    other_secrets = read_secrets(project_directory)
    del other_secrets[name]
    (project_directory / ".env").unlink()

    result = run_compose_config(project_directory, **other_secrets)

    assert result.returncode != 0
    assert name in result.stderr and "make_secrets.py" in result.stderr


def test_rotated_and_removed_tokens_are_revoked_while_the_old_ones_are_exported(project_directory):
    exported = read_secrets(project_directory)
    rotated = exported | {"KEYBLOCK_TOKEN": "rotated"}
    del rotated["KEYBLOCK_READ_TOKEN"]
    (project_directory / ".env").write_text("".join(f"{name}={value}\n" for name, value in rotated.items()))

    services = load_services(project_directory, **exported)

    assert services["gateway"]["environment"]["KEYBLOCK_TOKEN"] == "rotated"
    for name in ("KEYBLOCK_TOKEN", "KEYBLOCK_READ_TOKEN"):
        assert exported[name] not in json.dumps(services)
    output = make_secrets(project_directory, **exported)
    assert re.findall(r"[A-Z]+_[A-Z_]+", output) == ["KEYBLOCK_TOKEN", "KEYBLOCK_READ_TOKEN"]


def test_only_the_gateway_is_published_and_on_loopback_unless_changed(project_directory):
    def list_published_ports(**variables):
        services = load_services(project_directory, **variables).items()
        return [(name, p["host_ip"], p["published"]) for name, s in services for p in s.get("ports", [])]

    assert list_published_ports() == [("gateway", "127.0.0.1", "8000")]
    assert list_published_ports(KEYBLOCK_ADDRESS="0.0.0.0", KEYBLOCK_PORT="81") == [
        ("gateway", "0.0.0.0", "81")
    ]


def test_every_service_has_a_health_check_a_restart_policy_and_a_configurable_image(project_directory):
    services = load_services(project_directory, KEYBLOCK_IMAGE="ours", REDIS_IMAGE="a", MINIO_IMAGE="b")

    images = {name: service["image"] for name, service in services.items()}
    assert images == {"gateway": "ours", "worker": "ours", "redis": "a", "minio": "b"}
    for service in services.values():
        assert service["healthcheck"]["test"] and service["restart"] == "unless-stopped"
    [store] = services["minio"]["volumes"]
    assert store["source"] == "store" and store["target"] in services["minio"]["command"]


def test_every_service_has_a_configurable_memory_limit(project_directory):
    assert all(int(service["mem_limit"]) >= 1 << 30 for service in load_services(project_directory).values())
    assert int(load_services(project_directory, WORKER_MEMORY="1g")["worker"]["mem_limit"]) == 1 << 30


def test_workers_receive_hugging_face_variables_only_if_they_are_set(project_directory):
    with (project_directory / ".env").open("a") as env_file:
        env_file.write("HF_TOKEN=from-file\n")

    variables = load_services(project_directory, HF_HUB_OFFLINE="1")["worker"]["environment"]

    passed = {
        name: value for name, value in variables.items() if name.startswith("HF_") and value is not None
    }
    assert passed == {"HF_TOKEN": "from-file", "HF_HUB_OFFLINE": "1"}


def test_containers_write_only_to_their_own_volume_and_have_a_grace_period(project_directory):
    services = load_services(project_directory)
    for name, grace_seconds in {"gateway": GRACE_SECONDS, "worker": SHUTDOWN_GRACE_SECONDS}.items():
        service = services[name]
        assert service["read_only"] and "container_name" not in service
        assert [(volume.get("source"), volume["target"]) for volume in service["volumes"]] == [(None, VOLUME)]
        assert int(service["stop_grace_period"].removesuffix("s")) >= grace_seconds + 5
    for directory in ("HOME", "KEYBLOCK_DATA", "NUMBA_CACHE_DIR", "TMPDIR"):
        assert Path(read_image_environment()[directory]).is_relative_to(VOLUME)


def test_restart_keeps_compiled_kernels_and_an_upgrade_drops_them(project_directory):
    image_kernels, volume, bin_directory = (
        project_directory / "deploy/kernels",
        project_directory / "volume",
        project_directory / "tools",
    )
    image_kernels.mkdir()
    bin_directory.mkdir()
    (bin_directory / "keyblock").symlink_to(shutil.which("true"))

    def run_entrypoint(build):
        (image_kernels / "build").write_text(build)
        env = {"KEYBLOCK_VOLUME": volume, "PATH": f"{bin_directory}{os.pathsep}{os.environ['PATH']}"}
        subprocess.run([project_directory / "deploy/entrypoint.sh", "true"], env=env, check=True)
        return sorted(path.name for path in volume.glob("*/*"))

    assert run_entrypoint("first") == ["build"]
    (volume / "kernels/for-this-cpu").touch()
    (volume / "tmp/half-an-upload").touch()
    assert run_entrypoint("first") == ["build", "for-this-cpu"]
    assert run_entrypoint("second") == ["build"]


class Container(Program):
    """A service's command, environment and health check, on loopback, with a directory for its volume."""

    def __init__(self, directory, service, ports, entrypoint):
        self.volume = directory / "volume"
        self.volume.mkdir(parents=True)
        text = json.dumps([service["command"], service["environment"], service["healthcheck"]["test"]])
        image = json.dumps(read_image_environment() if service["command"][0] == "keyblock" else {})
        text = re.sub(r"0\.0\.0\.0|\b(redis|minio)(?=:\d)", "127.0.0.1", text)
        text = re.sub(rf"\b({'|'.join(ports)})\b", lambda port: str(ports[port[0]]), text)
        command, env, (kind, *check) = json.loads(text.replace('"/data"', f'"{self.volume}"'))
        env = {"HOME": directory} | json.loads(image.replace(VOLUME, str(self.volume))) | env
        env = {name: value for name, value in env.items() if value is not None}
        self._check = ["sh", "-c", *check] if kind == "CMD-SHELL" else check
        self._check_env = build_environment(env)
        super().__init__(directory, [*entrypoint, *command], env, self.is_healthy)

    def is_healthy(self):
        return subprocess.run(self._check, env=self._check_env, capture_output=True).returncode == 0


def copy_compiled_kernels(target):
    """Fill `target` as the image's build does, from the kernels that are already compiled."""
    compile_kernels()
    for directory in Path(keyblock.__file__).parent.rglob("__pycache__"):
        # Below NUMBA_CACHE_DIR, each source directory's kernels are under its name and the hash of its path.
        path_hash = hashlib.sha1(str(directory.parent).encode()).hexdigest()
        cache_directory = target / f"{directory.parent.name}_{path_hash}"
        shutil.copytree(directory, cache_directory, ignore=shutil.ignore_patterns("*.pyc", "*.tmp*"))
    (target / "build").write_text("one")


def read_kernel_files(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*.nbi")}


def test_services_run_with_their_configured_commands_and_health_checks(project_directory):
    services, secrets = (
        load_services(project_directory, KEYBLOCK_CONCURRENCY="1"),
        read_secrets(project_directory),
    )
    ports = {port: find_free_port() for port in ("6379", "8000", "9000")}
    entrypoint, url = [project_directory / "deploy/entrypoint.sh"], f"http://127.0.0.1:{ports['8000']}"
    require_program("redis-server"), require_program("curl")
    copy_compiled_kernels(project_directory / "deploy/kernels")
    names = write_scenes(project_directory / "photos", range(30))
    redis = Container(project_directory / "redis", services["redis"], ports, [])
    minio = Container(project_directory / "minio", services["minio"], ports, [require_program("minio")])
    keyblock_containers = [Container(project_directory / "gateway", services["gateway"], ports, entrypoint)]
    for index in range(services["worker"]["deploy"]["replicas"]):
        keyblock_containers.append(
            Container(project_directory / f"worker-{index}", services["worker"], ports, entrypoint)
        )

    with ExitStack() as stack:
        for group in ([redis, minio], keyblock_containers):
            for container in group:
                assert not container.is_healthy()
                stack.callback(container.kill)
                container.launch()
            for container in group:
                container.start()
        library = stack.enter_context(Keyblock(server=url, token=secrets["KEYBLOCK_TOKEN"]))
        reader = stack.enter_context(Keyblock(server=url, token=secrets["KEYBLOCK_READ_TOKEN"]))

        wait_until(lambda: len(library.workers().workers) == 2)
        assert library.collection("photos").add(project_directory / "photos").indexed == 30
        assert (
            reader.collection("photos").search(project_directory / "photos" / names[7]).matches[0].name
            == names[7]
        )
        with pytest.raises(Forbidden):
            reader.collection("photos").delete()
        with pytest.raises(Unauthorized), Keyblock(server=url, token="wrong") as unauthorized_client:
            unauthorized_client.collections()

        for container in keyblock_containers:
            assert (
                read_kernel_files(container.volume / "kernels")
                == read_kernel_files(project_directory / "deploy/kernels")
                != {}
            )
            assert container.stop() == 0
        os.utime(keyblock_containers[-1].volume / "data/heartbeat", (0, 0))
        assert not keyblock_containers[-1].is_healthy()
