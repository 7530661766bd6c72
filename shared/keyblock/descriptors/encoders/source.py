"""A published model, in a directory or on the Hugging Face hub."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from keyblock.descriptors.encoders.families import FAMILIES, ModelFamily
from keyblock.descriptors.encoders.hub_settings import configure_hub_client
from keyblock.errors import Invalid, NotFound, Unavailable

CONFIG_FILE = "config.json"
PREPROCESSOR_FILE = "preprocessor_config.json"
_MODEL_HINT = "try facebook/dinov2-small"


@dataclass(frozen=True)
class ModelSource:
    """A model whose configuration is in `directory`. Other files of a hub model are fetched at `revision`."""

    name: str
    directory: Path
    revision: str | None

    def fetch_files(self, *patterns: str) -> list[Path]:
        """Return the local paths of the files that match `patterns`, in the order of the patterns."""
        if self.revision is not None:
            _download_files(self.name, self.revision, patterns)
        return [path for pattern in patterns for path in sorted(self.directory.glob(pattern))]

    def read_json(self, name: str) -> dict[str, Any]:
        paths = self.fetch_files(name)
        if not paths:
            raise Invalid(
                f"{self.name} has no {name}; name a model in Hugging Face's format ({_MODEL_HINT})."
            )
        config: dict[str, Any] = json.loads(paths[0].read_bytes())
        return config

    def read_family(self) -> ModelFamily:
        model_type = self.read_json(CONFIG_FILE).get("model_type", "unknown")
        if model_type not in FAMILIES:
            raise Invalid(
                f"{self.name} (type {model_type}) is not an image encoder that Keyblock can run; "
                f"the types are {', '.join(FAMILIES)} ({_MODEL_HINT})."
            )
        return FAMILIES[model_type]


def locate_model(model: str) -> ModelSource:
    """Return the directory `model` if it exists, otherwise the hub's model of that name."""
    if model and Path(model).is_dir():
        directory = Path(model).resolve()
        return ModelSource(directory.name, directory, None)
    snapshot = _download_files(model, None, (CONFIG_FILE,))
    return ModelSource(model, snapshot, snapshot.name)


def _download_files(name: str, revision: str | None, patterns: tuple[str, ...]) -> Path:
    configure_hub_client()
    from huggingface_hub import errors as hub_errors
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(name, revision=revision, allow_patterns=list(patterns)))
    except hub_errors.HFValidationError as error:
        raise Invalid(f"{name!r} is neither a directory nor a Hugging Face name ({_MODEL_HINT}).") from error
    except Exception as error:  # An interrupted transfer raises an exception of the client's HTTP library.
        if isinstance(error, OSError) and error.errno is not None:
            raise  # This is an error of the local file system.
        # The client wraps some 4xx responses in the error that it also uses for an outage.
        response = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
        if response is not None and response.status_code in (401, 403, 404):
            raise NotFound(
                f"There is no directory {name}, and Hugging Face offers no model of that name; "
                "check the spelling, or set HF_TOKEN if the model is private or gated."
            ) from error
        raise Unavailable(
            f"Hugging Face cannot be reached to download {name}; "
            "check the network, or name a directory that holds the model."
        ) from error
