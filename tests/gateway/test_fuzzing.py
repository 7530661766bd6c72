"""Schemathesis on the live description. Real names and files are mixed in, so that requests get past "not found"."""

import base64
import json
import secrets

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode, checks

from keyblock import Keyblock
from keyblock.api import operations as ops
from keyblock_gateway import openapi
from tests.gateway.http_helpers import FIRST_IMAGE_NAME, TOKEN, send_request, wait_for_job
from tests.photos import encode_image, make_scene
from tests.processes import GatewayProcess

EXAMPLE_COUNT = 15
CHECKS = [
    checks.not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_headers_conformance,
    checks.response_schema_conformance,
]
# Given a model's name, the encoder operation would ask the Hugging Face hub for it.
ROUTES = {
    route["operationId"]: (path, verb)
    for path, verbs in openapi.build_document()["paths"].items()
    for verb, route in verbs.items()
    if route["operationId"] != ops.ADD_ENCODER.name
}
# The name is random, so that Hypothesis cannot draw it from the source and delete the collection.
COLLECTION_NAME = f"seeded-{secrets.token_hex(4)}"
COLLECTION_PATH = f"/api/v1/collections/{COLLECTION_NAME}"
IMAGE = encode_image(make_scene(seed=99))
BATCH_LINE = json.dumps({"id": 1, "examples": [{"name": FIRST_IMAGE_NAME}]}).encode()
TABLE = f"name,place\n{FIRST_IMAGE_NAME},Oslo".encode()
REAL_FIELDS = {
    "examples": [
        {"name": FIRST_IMAGE_NAME},
        {"image": base64.b64encode(IMAGE).decode(), "crop": [0, 0, 0.5, 1]},
    ],
    "image": [IMAGE],
    "file": [IMAGE],
    "name": FIRST_IMAGE_NAME,
    "token": TOKEN,
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    data = tmp_path_factory.mktemp("fuzzed")
    with GatewayProcess({"KEYBLOCK_DATA": data, "KEYBLOCK_TOKEN": TOKEN, "HF_HUB_OFFLINE": 1}) as gateway:
        yield gateway
        assert "Traceback" not in gateway.read_log()


@pytest.fixture(scope="module")
def seed_data(server, photo_directory):
    """The archive of a small collection, and the id of a suitable finished job for each operation."""
    with Keyblock(server=server.url, token=TOKEN) as library:
        library.collection(COLLECTION_NAME).add(photo_directory)
        library.collection(COLLECTION_NAME).add_bytes(
            [("copy.jpg", (photo_directory / FIRST_IMAGE_NAME).read_bytes())]
        )
    responses = {
        "get_results": send_request(server, "POST", f"{COLLECTION_PATH}/batches", body=BATCH_LINE),
        "list_duplicates": send_request(server, "POST", f"{COLLECTION_PATH}/duplicates"),
        "remove_duplicates": send_request(server, "POST", f"{COLLECTION_PATH}/duplicates"),
        "get_job_file": send_request(server, "POST", f"{COLLECTION_PATH}/evaluations"),
        "list_problems": send_request(
            server, "POST", f"{COLLECTION_PATH}/images", fields={"file": ("empty.jpg", b"")}
        ),
    }
    jobs = {name: wait_for_job(server, response)["id"] for name, response in responses.items()}
    return send_request(server, "GET", f"{COLLECTION_PATH}/archive").data, jobs


@pytest.fixture(scope="module")
def schema(server):
    schemathesis.serializer.alias(["application/x-tar", "application/jsonl"], "application/octet-stream")
    return schemathesis.openapi.from_url(server.url + openapi.PATH)


@pytest.fixture
def path_values(name, server, seed_data):
    """Real values for the path, with a copy of the collection that the operation may change."""
    archive, jobs = seed_data
    collection = f"copy-{secrets.token_hex(4)}"
    url = f"/api/v1/collections/{collection}"
    assert send_request(server, "PUT", f"{url}/archive", body=archive).status == 200
    job = jobs.get(name) or send_request(server, "POST", f"{url}/imports").json()["id"]
    if name == ops.DELETE_FIELD.name:
        send_request(server, "POST", f"{url}/fields", body=TABLE)
    if name in (ops.RETRY_JOB.name, ops.DELETE_JOB.name):
        send_request(server, "POST", f"/api/v1/jobs/{job}/cancel")
    if name == ops.IMPORT_COLLECTION.name:
        send_request(server, "DELETE", url)
    yield {"collection": collection, "job": job, "code": 0, "name": "evaluation.html"}
    send_request(server, "DELETE", url)


def substitute_real_content(case, name, archive):
    """Replace the generated images, files and names in `case` by real ones."""
    for key, value in {"name": FIRST_IMAGE_NAME, "field": "place"}.items():
        if key in (case.query or {}):
            case.query[key] = value
    raw_bodies = {
        "start_batch": BATCH_LINE,
        "set_fields": TABLE,
        "import_collection": archive,
    }
    if name in raw_bodies:
        case.body = raw_bodies[name]
    elif isinstance(case.body, dict):
        real_fields = REAL_FIELDS | ({"names": [FIRST_IMAGE_NAME]} if name == ops.REMOVE_IMAGES.name else {})
        case.body = {key: real_fields.get(key, value) for key, value in case.body.items()}


@pytest.mark.parametrize("name", ROUTES)
def test_no_request_gets_a_5xx_or_a_reply_outside_the_schema(name, schema, seed_data, path_values):
    path, verb = ROUTES[name]
    statuses = set()

    def run_fuzzer(mode):
        @settings(
            max_examples=EXAMPLE_COUNT, phases=[Phase.generate], suppress_health_check=list(HealthCheck)
        )
        @given(schema[path][verb].as_strategy(generation_mode=mode), st.integers(0, 4))
        def send_case(case, randomness_level):
            if randomness_level < 4:
                case.path_parameters = {key: path_values[key] for key in case.path_parameters or ()}
            if randomness_level < 2:
                substitute_real_content(case, name, seed_data[0])
            if name == ops.GET_JOB.name and isinstance((case.query or {}).get("wait"), int | float):
                case.query["wait"] = min(case.query["wait"], 0.01)
            headers = {"Authorization": f"Bearer {TOKEN}"}
            statuses.add(
                case.call_and_validate(headers=headers, checks=CHECKS, allow_redirects=False).status_code
            )

        send_case()

    run_fuzzer(GenerationMode.POSITIVE)
    if "{" in path or name in ("list_jobs", "sign_in"):
        run_fuzzer(GenerationMode.NEGATIVE)
    assert min(statuses) < 300, "no request succeeded, so the success schema was not checked"
