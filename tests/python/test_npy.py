""".npy files in and out of convert, probe and matmul, held against numpy."""

import numpy as np
import pytest
from hf_folder import checkpoint
from numpy.lib import format as npy
from program import refusal, report, run
from talking_models import logits_of

K, N, M = 512, 96, 5
VALUES = np.random.default_rng(1).integers(0, 100, (70, 45))


def through_convert(folder, *more):
    result = report("convert", folder / "in.npy", folder / "out.npy", "--force", *more)
    return np.load(folder / "out.npy"), result


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"])
def test_every_dtype_order_and_version(tmp_path, dtype):
    values = VALUES if dtype[0] == "u" else VALUES - 50
    for version, order, endian in [(1, "C", "<"), (2, "F", "<"), (3, "C", ">"), (1, "F", ">")]:
        with (tmp_path / "in.npy").open("wb") as file:
            npy.write_array(file, values.astype(endian + dtype, order), (version, 0))
        out, result = through_convert(tmp_path)
        assert out.dtype == "<f4" and np.array_equal(out, values) and result["exact"]


def test_the_output_has_numpys_bytes(tmp_path):
    np.save(tmp_path / "in.npy", VALUES.astype("<f4"))
    _, result = through_convert(tmp_path)
    assert (tmp_path / "out.npy").read_bytes() == (tmp_path / "in.npy").read_bytes()
    assert result["bytes"] == (tmp_path / "out.npy").stat().st_size


def test_all_but_the_last_axis_are_rows(tmp_path):
    for array in VALUES[0], VALUES.reshape(7, 10, 45), np.asfortranarray(VALUES[None]), VALUES.T:
        np.save(tmp_path / "in.npy", array)
        assert np.array_equal(through_convert(tmp_path)[0], array.reshape(-1, array.shape[-1]))
    padded = through_convert(tmp_path, "--pad")[0]
    assert np.array_equal(padded, np.pad(VALUES.T, [(0, 19), (0, 186)]))


def test_bf16_and_the_rounding_of_float64(tmp_path):
    np.save(tmp_path / "in.npy", (VALUES.astype("<f4").view("<u4") >> 16).astype("<u2").view("V2"))
    assert np.array_equal(through_convert(tmp_path)[0], VALUES)
    np.save(tmp_path / "in.npy", VALUES / 7)
    out, result = through_convert(tmp_path)
    assert np.array_equal(out, (VALUES / 7).astype("f4"))
    assert result["narrowed"] and not result["exact"]


def test_a_header_from_another_writer(tmp_path):
    text = b'{"shape":(2L,3L),"fortran_order":False,"descr":"=i1"}\n'
    (tmp_path / "in.npy").write_bytes(b"\x93NUMPY\1\0" + bytes([len(text), 0]) + text + b"abcdef")
    assert np.array_equal(through_convert(tmp_path)[0], np.arange(97, 103).reshape(2, 3))


def test_what_cannot_be_read_is_named(tmp_path):
    path, out = tmp_path / "in.npy", tmp_path / "out.npy"
    for array, words in [
        (VALUES.astype("c8"), "dtype '<c8'"),
        (VALUES.astype(object), "dtype '|O'"),
        (VALUES.astype("U3"), "dtype '<U3'"),
        (VALUES.astype("u2"), "bits of bf16"),
        (np.zeros(3, [("a", "f4")]), "records"),
        (np.zeros((0, 4)), "empty"),
        (np.zeros((2, 3, 4), order="F"), "ascontiguousarray"),
        (np.array([[1, 2], [np.nan, 3]]), "row 1 has a weight that is NaN"),
        (np.array([1e300]), "infinite"),
    ]:
        np.save(path, array)
        assert words in refusal("convert", path, out)
    np.save(path, VALUES)
    assert "N = 70, K = 45" in refusal("convert", path, out, "-K", 70)
    assert "is int64, not t2" in refusal("convert", path, out, "--from", "t2")
    sound = path.read_bytes()
    np.savez(tmp_path / "in.npz", VALUES)
    for data, words in [
        (sound[:-1], "cut short"),
        (sound + sound, "more than one array"),
        (sound[:9], "ends inside"),
        (sound[:60], "ends inside"),
        (sound.replace(b"Y\1", b"Y\4"), "version 4"),
        (sound.replace(b"Y\1", b"Y\2"), "expected at most"),
        (sound.replace(b"(70", b"(-7"), "damaged"),
        (sound.replace(b"'shape'", b"'shapE'"), "damaged"),
        (sound.replace(b"45), }" + b" " * 19, b"9" * 21 + b"), }"), "cut short"),
        (sound[128:], "does not start as"),
        ((tmp_path / "in.npz").read_bytes(), "archive"),
    ]:
        path.write_bytes(data)
        assert words in refusal("convert", path, out)
    assert not out.exists()


@pytest.fixture
def multiply(tmp_path):
    run("probe", "-K", K, "-N", N, "-M", M, "-o", tmp_path / "w.t2", "--act", tmp_path / "a.npy")
    return ["matmul", tmp_path / "w.t2", "-K", K, "-N", N, "--act", tmp_path / "a.npy"]


def test_activations_and_sums(tmp_path, multiply):
    act = np.load(tmp_path / "a.npy")
    run("probe", "-K", K, "-M", M, "--act", tmp_path / "a.i8")
    assert (act.dtype, act.shape) == (np.int8, (M, K))
    assert act.tobytes() == (tmp_path / "a.i8").read_bytes()
    run(*multiply[:-1], tmp_path / "a.i8", "-o", tmp_path / "s.i64")
    sums = np.fromfile(tmp_path / "s.i64", "<i8").reshape(M, N)
    for array in act, act.astype("i8"), act.astype(">f8", "F"):
        np.save(tmp_path / "a.npy", array)
        run(*multiply, "-o", tmp_path / "s.npy", "--force")
        found = np.load(tmp_path / "s.npy")
        assert found.dtype == "<i8" and np.array_equal(found, sums)

    for value in 128, 0.5, np.nan:
        wrong = act.astype("f4")
        wrong[3, 7] = value
        np.save(tmp_path / "a.npy", wrong)
        assert "at m = 3, k = 7; expected a whole" in refusal(*multiply, "-o", tmp_path / "x")
    np.save(tmp_path / "a.npy", act.T)
    assert "is [512][5]; expected rows of K = 512" in refusal(*multiply, "-o", tmp_path / "x")
    assert not (tmp_path / "x").exists()


def test_a_devices_output(tmp_path, multiply):
    run(*multiply, "-o", tmp_path / "s.npy")
    s = np.load(tmp_path / "s.npy")
    command = [*multiply, "--expect", tmp_path / "d.npy"]
    planes = np.stack([s % 2**21, s >> 21], axis=1).astype("i4")
    for array, name in [
        (s, "int64"),
        (s.astype(">i4", "F"), "int32"),
        (s.ravel().astype("f8"), "f64"),
        (planes, "planes"),
    ]:
        np.save(tmp_path / "d.npy", array)
        assert report(*command)["expect"]["type"] == name
    np.save(tmp_path / "d.npy", s.T)
    assert report(*command, status=1)["expect"]["transposed"]
    s[2, 5] = 2**62 + 1
    np.save(tmp_path / "d.npy", s)
    assert report(*command, status=1)["expect"]["first"]["found"] == 2**62 + 1
    np.save(tmp_path / "d.npy", s[1:])
    assert "is int64 [4][96]; expected sums of M = 5 by N = 96" in refusal(*command)


def test_logits_are_the_same_raw_or_as_an_array(tmp_path):
    source = checkpoint("qwen3").save(tmp_path / "source")
    run("run", source, "--tokens", "1,2,3", "-n", 0, "--logits", tmp_path / "logits.npy")
    assert np.array_equal(np.load(tmp_path / "logits.npy"), logits_of(source, [1, 2, 3]))
