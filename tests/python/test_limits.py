"""Past a limit an input is refused, and the message states the limit."""

import pytest
from past_limits import PAST_LIMITS, container, entry, gguf, nested
from program import refusal, report


@pytest.mark.parametrize("limit", PAST_LIMITS)
def test_past_a_limit(tmp_path, limit):
    write, words = PAST_LIMITS[limit]
    path = write(tmp_path / "input")
    assert words in refusal("info", path)
    if path.is_file():
        path.unlink()


def test_at_the_limits(tmp_path):
    name = "w" * 1024
    for content in gguf({name: nested(8)}, name, (1,) * 4), container(entry(name, "0," * 7 + "0")):
        (tmp_path / "input").write_bytes(content)
        assert report("info", tmp_path / "input", "--tensors")["tensors"][0]["name"] == name
