"""The service's handling of an object that is deleted during an operation."""

from dataclasses import replace

import pytest

from keyblock.api import operations as ops
from keyblock.api.service import Service
from keyblock.settings import Settings
from keyblock.storage.store import ObjectNotFound


@pytest.mark.parametrize(("writes", "expected_call_count"), [(False, 2), (True, 1)])
def test_only_a_read_is_retried_once_after_a_missing_object(
    tmp_path, monkeypatch, writes, expected_call_count
):
    requests = []

    def read_missing_object(service, request):
        requests.append(request)
        return service.catalog.store.get("data/photos/missing")

    monkeypatch.setattr(ops.Operation, "handler", staticmethod(read_missing_object))
    with pytest.raises(ObjectNotFound):
        Service(Settings(data=tmp_path)).call(replace(ops.SEARCH, writes=writes), "request")
    assert len(requests) == expected_call_count
