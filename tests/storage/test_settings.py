"""The validation of `KEYBLOCK_*` variables."""

import os

import pytest

from keyblock.errors import Invalid
from keyblock.settings import Settings

CLUSTER = {"REDIS_URL": "redis://:secret@127.0.0.1:1", "S3_URL": "http://127.0.0.1:1/bucket"}


@pytest.fixture
def load_settings(monkeypatch):
    def load_with_variables(variables, **overrides):
        monkeypatch.setattr(os, "environ", {f"KEYBLOCK_{name}": value for name, value in variables.items()})
        try:
            return Settings.load(**overrides)
        finally:
            monkeypatch.undo()

    return load_with_variables


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"PROCESSES": "0"}, "KEYBLOCK_PROCESSES must be at least 1, got '0'"),
        ({"PROCESSES": "two"}, "KEYBLOCK_PROCESSES must be a valid integer, got 'two'"),
        ({"RETENTION_DAYS": "-1"}, "KEYBLOCK_RETENTION_DAYS must be greater than 0, got '-1'"),
        ({"GRACE_SECONDS": "nan"}, "KEYBLOCK_GRACE_SECONDS must be a finite number, got 'nan'"),
        (
            {"S3_REGION": "eu west"},
            "KEYBLOCK_S3_REGION must consist of letters, digits and hyphens, got 'eu west'",
        ),
        ({"S3_URL": CLUSTER["S3_URL"]}, "cluster mode also needs KEYBLOCK_REDIS_URL"),
        (CLUSTER | {"S3_SECRET_KEY": "secret"}, "cluster mode also needs KEYBLOCK_S3_ACCESS_KEY"),
        (CLUSTER | {"S3_ACCESS_KEY": "name"}, "cluster mode also needs KEYBLOCK_S3_SECRET_KEY"),
    ],
)
def test_an_error_names_the_variable_and_its_value(load_settings, variables, expected):
    with pytest.raises(Invalid) as raised:
        load_settings(variables)
    assert (raised.value.code, raised.value.message) == ("invalid_setting", expected)


def test_an_error_does_not_show_a_secret(load_settings):
    with pytest.raises(Invalid) as raised:
        load_settings({}, token=123456789)
    assert raised.value.message == "KEYBLOCK_TOKEN must be a valid string"


def test_cluster_mode_needs_no_keys(load_settings):
    assert load_settings(CLUSTER).is_clustered


@pytest.mark.parametrize(
    ("overrides", "expected_hours"),
    [({}, 24), ({"grace_seconds": 25}, 1), ({"grace_seconds": 25, "purge_hours": 6}, 6)],
)
def test_the_purge_deadline_defaults_to_144_grace_periods(load_settings, overrides, expected_hours):
    assert load_settings({}, **overrides).purge_hours == expected_hours
