import pytest

from keyblock.errors import Conflict, Invalid
from keyblock.search.methods import list_available_methods, resolve_distance, resolve_method


def test_auto_resolves_to_neural_only_with_an_encoder():
    assert resolve_method("auto", {"fused"}, "photos") == "fused"
    assert resolve_method("auto", {"fused", "neural"}, "photos") == "neural"


def test_a_method_is_available_if_its_descriptor_is():
    assert list_available_methods({"codes", "gabor"}) == ["vsm", "histogram", "gabor"]


@pytest.mark.parametrize(
    ("method", "command"), [("irm", "train photos --enable irm"), ("neural", "encoder add photos")]
)
def test_a_missing_descriptor_error_names_the_command_that_adds_it(method, command):
    with pytest.raises(Conflict, match=f"keyblock {command}") as caught:
        resolve_method(method, {"fused"}, "photos")
    assert caught.value.code == "descriptor_missing"


def test_color_histograms_default_to_manhattan_and_color64_to_euclidean():
    assert resolve_distance("yuv", None) == "manhattan"
    assert resolve_distance("color64", None) == "euclidean"


@pytest.mark.parametrize(
    ("method", "hint"), [("vsm", "leave it out"), ("fused", "choose euclidean or squared")]
)
def test_an_unsupported_distance_is_rejected_with_a_hint(method, hint):
    with pytest.raises(Invalid, match=f"{method} does not take the distance manhattan.*{hint}"):
        resolve_distance(method, "manhattan")
