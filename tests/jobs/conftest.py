import os
import time

import pytest

from tests.jobs.harness import FakeClock, Harness


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(time, "time", clock := FakeClock())
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    return clock


@pytest.fixture
def harness(tmp_path, clock):
    return Harness(tmp_path / "data")
