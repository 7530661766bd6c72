"""The OpenAPI document."""

import re

import pytest
import schemathesis

from keyblock_gateway import app, openapi

COLLECTION = "/api/v1/collections/{collection}"


@pytest.fixture
def document(tokenless_client):
    return tokenless_client.get(openapi.PATH).json


def test_the_document_is_valid_and_has_no_dangling_reference_or_unused_schema(document):
    schemathesis.openapi.from_dict(document).validate()
    used = set(re.findall(r"#/components/schemas/([\w-]+)", str(document)))
    assert used == document["components"]["schemas"].keys()


def test_the_document_has_every_api_route(document, service):
    routes = {
        (rule.rule.replace("<", "{").replace(">", "}"), verb.lower())
        for rule in app.GatewayApp(service).url_map.iter_rules()
        for verb in rule.methods - {"HEAD"}
    }
    pages = {(path, "get") for path in ("/", "/docs", "/static/{path:name}", openapi.PATH)}
    assert {(path, verb) for path, verbs in document["paths"].items() for verb in verbs} == routes - pages


def test_a_batch_has_a_raw_body_its_key_in_a_header_and_its_kind_in_the_query(document):
    route = document["paths"][f"{COLLECTION}/batches"]["post"]
    locations = {parameter["name"]: parameter["in"] for parameter in route["parameters"]}
    assert locations == {
        "collection": "path",
        "Idempotency-Key": "header",
        "kind": "query",
        "encoding": "query",
    }
    assert list(route["requestBody"]["content"]) == ["application/jsonl"]


def test_a_search_body_is_json_or_a_form_with_scalar_fields(document):
    content = document["paths"][f"{COLLECTION}/search"]["post"]["requestBody"]["content"]
    as_json, as_form = (body["schema"]["properties"].keys() for body in content.values())
    assert as_json - as_form == {"examples", "filter"}
    assert as_form - as_json == {"image", "name", "text", "request"}
