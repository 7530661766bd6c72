"""Settings, read from `KEYBLOCK_*` environment variables."""

import os
from pathlib import Path
from typing import Any, Self

from pydantic import Field, SecretStr, ValidationError, field_validator, model_validator

from keyblock.errors import Invalid
from keyblock.validation import Request

_DEFAULT_PURGE_GRACE_PERIODS = 144
_REGION = r"^[A-Za-z0-9]([A-Za-z0-9_-]{0,61}[A-Za-z0-9])?$"


def _get_default_data_directory() -> Path:
    import platformdirs

    return platformdirs.user_data_path("keyblock", appauthor=False)


class Settings(Request):
    """With nothing set, Keyblock runs on this machine alone."""

    data: Path = Field(
        default_factory=_get_default_data_directory,
        description="The collections on one machine, or each process's cache in a cluster. By default "
        "`~/.local/share/keyblock` on Linux, and `~/Library/Application Support/keyblock` on macOS.",
    )
    processes: int = Field(
        default_factory=lambda: os.process_cpu_count() or 1,
        ge=1,
        description="The number of job processes. By default, one per core.",
    )
    server: str | None = Field(None, description="Send every command and Python call to this gateway URL.")
    token: SecretStr | None = Field(None, description="The token that a client sends and a gateway requires.")
    read_token: SecretStr | None = Field(None, description="A second gateway token, with read-only access.")
    redis_url: SecretStr | None = Field(None, description="Cluster mode: `redis://:password@host:6379/0`.")
    redis_prefix: str | None = Field(None, description="The Redis key prefix. By default, from the S3 URL.")
    s3_url: str | None = Field(None, description="Cluster mode: `http(s)://host[:port]/bucket[/prefix]`.")
    s3_region: str | None = Field(None, pattern=_REGION, description="The bucket's region, if not detected.")
    s3_access_key: str | None = Field(None, description="By default, the standard AWS credentials apply.")
    s3_secret_key: SecretStr | None = Field(None, description="The secret of `KEYBLOCK_S3_ACCESS_KEY`.")
    grace_seconds: float = Field(600, ge=0, description="How long readers can use an unreferenced object.")
    step_timeout_seconds: float = Field(300, gt=0, description="How long a job's step may make no progress.")
    retention_days: float = Field(7, gt=0, description="How long a finished job and its results are kept.")
    purge_hours: float = Field(
        default_factory=lambda values: values["grace_seconds"] * _DEFAULT_PURGE_GRACE_PERIODS / 3600,
        ge=0,
        description="The deadline for erasing the bytes of a removed image. "
        "By default 144 grace periods, which is 24 hours unless `KEYBLOCK_GRACE_SECONDS` is set.",
    )

    @classmethod
    def load(cls, **overrides: Any) -> Self:
        """Read the environment. An override that is not None takes precedence."""
        values = {name: os.environ.get(f"KEYBLOCK_{name.upper()}") or None for name in cls.model_fields}
        values = {name: value for name, value in [*values.items(), *overrides.items()] if value is not None}
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            detail = error.errors()[0]
        name = str(detail["loc"][0])
        requirement = detail["msg"].partition(",")[0].replace("Input should be", "must be")
        if detail["type"] == "string_pattern_mismatch":
            requirement = "must consist of letters, digits and hyphens"
        # The value of a token, a key or a URL can contain a secret.
        value = "" if name.endswith(("token", "key", "url", "server")) else f", got {values[name]!r}"
        requirement = requirement.replace("greater than or equal to", "at least")
        raise Invalid(f"KEYBLOCK_{name.upper()} {requirement}{value}", "invalid_setting")

    @field_validator("data")
    @classmethod
    def _make_absolute(cls, directory: Path) -> Path:
        return Path(os.path.expanduser(directory)).absolute()  # noqa: PTH111 (Path's raises for an unknown ~user)

    @model_validator(mode="after")
    def _check_cluster_settings(self) -> Self:
        required = ["redis_url", "s3_url"] if self.redis_url or self.s3_url else []
        if self.s3_access_key or self.s3_secret_key:
            required = ["redis_url", "s3_url", "s3_access_key", "s3_secret_key"]
        if missing := [f"KEYBLOCK_{name.upper()}" for name in required if getattr(self, name) is None]:
            raise Invalid(f"cluster mode also needs {', '.join(missing)}", "invalid_setting")
        return self

    @property
    def is_clustered(self) -> bool:
        return self.redis_url is not None

    @property
    def store_directory(self) -> Path:
        """The directory of the embedded mode's store."""
        return self.data / "store"
