import pytest

from keyblock.descriptors.encoders.spec import SPEC_FILE, EncoderSpec
from keyblock.errors import Damaged


def test_a_damaged_spec_error_names_the_fix(tmp_path):
    (tmp_path / SPEC_FILE).write_text('{"name": "cut sho')
    with pytest.raises(Damaged, match="add the encoder again"):
        EncoderSpec.read(tmp_path / SPEC_FILE)
