import pytest

from keyblock import Example, KeyblockError
from tests.descriptors.encoders.models import require_neural_extra, save_tiny_model
from tests.photos import encode_image, make_scene


def test_a_real_encoder_is_backfilled_and_becomes_the_default(new_collection, command, data):
    require_neural_extra()
    photos = [
        path for directory in sorted(data.glob("wang/database/*")) for path in sorted(directory.iterdir())[:4]
    ]
    files = [(f"{path.parent.name}/{path.name}", path.read_bytes()) for path in photos]
    new_collection.add_bytes(files[:-1])

    assert (
        command.run_json("encoder", "add", new_collection.name, "facebook/dinov2-small")["encoder"]
        == "facebook/dinov2-small"
    )
    new_collection.add_bytes(files[-1:])

    result = new_collection.search(min(data.glob("wang/queries/elephants/*")), k=4)
    assert result.method == "neural"
    assert {match.name.split("/")[0] for match in result.matches} == {"elephants"}
    assert new_collection.search(files[-1][1], k=1).matches[0].name == files[-1][0]


def test_an_encoder_from_a_directory_reads_text_and_can_be_removed(new_collection, tmp_path):
    require_neural_extra()
    save_tiny_model("clip", tmp_path)
    new_collection.add_bytes(
        (f"{seed % 2}/{seed}.jpg", encode_image(make_scene(seed=seed))) for seed in range(140)
    )

    assert new_collection.add_encoder(tmp_path).reads_text

    result = new_collection.search(Example(text="a photo"), Example(name="1/1.jpg"), k=200)
    assert len(result.matches) == 139
    assert [example.complexity is None for example in result.examples] == [True, False]
    assert result.model_version == new_collection.info().model_version
    new_collection.calibrate(methods=["fused"])
    info = new_collection.remove_encoder()
    assert (info.encoder, info.dropped_calibrations) == (None, {"fused": "the encoder changed"})
    assert info.model_version != result.model_version
    with pytest.raises(KeyblockError, match="keyblock encoder add"):
        new_collection.search(Example(name="1/1.jpg"), method="neural")
