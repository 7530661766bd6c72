"""Converting a published model to the files that an `Encoder` runs."""

import errno
import logging
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from keyblock.descriptors.encoders.encoder import build_image_inputs, build_text_inputs
from keyblock.descriptors.encoders.hub_settings import configure_hub_client
from keyblock.descriptors.encoders.preprocessing import read_image_preprocessing, read_tokenizer
from keyblock.descriptors.encoders.runtime import open_session
from keyblock.descriptors.encoders.source import ModelSource, locate_model
from keyblock.descriptors.encoders.spec import (
    GPU_IMAGE_MODEL_FILE,
    IMAGE_MODEL_FILE,
    SPEC_FILE,
    TEXT_MODEL_FILE,
    TOKENIZER_FILE,
    EncoderSpec,
    TextPreprocessing,
)
from keyblock.errors import Invalid, KeyblockError, StorageFull

CALIBRATION_TEXTS = (
    "a temple on a hill above a lake",
    "Close-up of an orange flower with many petals, photographed at night against dark green leaves.",
)

_export_lock = threading.Lock()  # PyTorch's exporter keeps its state in globals.


def export_encoder(model: str, directory: Path) -> None:
    """Write the encoder's files into `directory`. `model` is a Hugging Face name or a local directory."""
    try:
        with _export_lock, _silence_libraries():
            _write_encoder_files(locate_model(model), directory)
    except KeyblockError:
        raise
    except ImportError as error:
        raise Invalid(
            f"Preparing {model} needs {error.name or 'PyTorch and transformers'}; "
            "run `make install-neural`, or install the extra `keyblock[neural]`."
        ) from error
    except Exception as error:  # Five libraries read the model's files, and their errors share no base.
        if isinstance(error, OSError) and error.errno == errno.ENOSPC:
            raise StorageFull(f"The disk has no space for {model}; free some space.") from error
        cause = str(error).strip().partition("\n")[0][:200] or type(error).__name__
        raise Invalid(f"{model} cannot be prepared ({cause}); check that its files are complete.") from error


@contextmanager
def _silence_libraries() -> Iterator[None]:
    """Silence the libraries' progress bars, warnings and log records. Their errors arrive as exceptions."""
    configure_hub_client()
    from huggingface_hub.utils.tqdm import disable_progress_bars
    from tqdm import tqdm

    disable_progress_bars()
    # tqdm's default lock is a named semaphore, which Python reports as leaked when the step's process is stopped.
    tqdm.set_lock(threading.RLock())
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)


def _write_encoder_files(source: ModelSource, directory: Path) -> None:
    family = source.read_family()

    from sklearn.datasets import load_sample_images

    from keyblock.descriptors.encoders import graphs
    from keyblock.descriptors.encoders.quantization import write_quantized_model

    # The preprocessing is read before the export, so that an invalid file fails early.
    preprocessing = read_image_preprocessing(source, family)
    float_graphs = graphs.load_published_graphs(source, family) or graphs.export_towers(source, family)
    preprocessing = preprocessing.model_copy(
        update={"side": float_graphs.get_fixed_side() or preprocessing.side}
    )

    directory.mkdir(parents=True, exist_ok=True)
    inputs = [build_image_inputs(photo, preprocessing) for photo in load_sample_images().images]
    (directory / GPU_IMAGE_MODEL_FILE).write_bytes(float_graphs.image.SerializeToString())
    write_quantized_model(float_graphs.image, inputs, directory / IMAGE_MODEL_FILE)
    width = open_session(directory / IMAGE_MODEL_FILE).run(None, inputs[0])[0].shape[-1]

    reads_text, text_preprocessing = False, TextPreprocessing()
    if float_graphs.text is not None and (text_pipeline := read_tokenizer(source, family)):
        reads_text, (tokenizer, text_preprocessing) = True, text_pipeline
        names = [value.name for value in float_graphs.text.graph.input]
        inputs = [build_text_inputs(text, text_preprocessing, tokenizer, names) for text in CALIBRATION_TEXTS]
        write_quantized_model(float_graphs.text, inputs, directory / TEXT_MODEL_FILE)
        (directory / TOKENIZER_FILE).write_text(tokenizer.to_str(), encoding="utf-8")

    spec = EncoderSpec(
        name=source.name,
        revision=source.revision,
        width=width,
        reads_text=reads_text,
        preprocessing=preprocessing,
        text_preprocessing=text_preprocessing,
        patch_weight=family.patch_weight,
    )
    (directory / SPEC_FILE).write_text(spec.model_dump_json(indent=2), encoding="utf-8")
