"""probe, matmul and convert on bare q4_1 chunks, held against numpy and the gguf package."""

import gguf
import numpy as np
import pytest
from program import refusal, report, run

K, N, M = 768, 96, 4


def widen(halves):
    return (halves.astype("<u4") << 16).view("<f4")


def floor_to_bf16(x):
    bits = x.astype("<f4").view("<u4")
    return ((bits + (bits >> 31) * 0xFFFF) & 0xFFFF0000).view("<f4")


def unpack(path, k=K, whole_columns=False):
    """Codes [N][K], and scales and zeros [N][K / 32]."""
    chunks = np.fromfile(path, np.uint8).reshape(-1, k // 256, 5120)
    planes = widen(chunks[..., :1024].copy().view("<u2")).reshape(-1, k // 256, 2, 8, 32)
    scales, zeros = planes.transpose(2, 0, 4, 1, 3).reshape(2, -1, k // 32)
    nibbles = np.stack([chunks[..., 1024:] & 15, chunks[..., 1024:] >> 4], axis=-1)
    runs = nibbles.reshape(-1, k // 256, *((1, 256, 32) if whole_columns else (2, 256, 16)))
    return runs.transpose(0, 2, 4, 1, 3).reshape(-1, k), scales, zeros


def decode(path, k=K, whole_columns=False):
    codes, scales, zeros = unpack(path, k, whole_columns)
    return codes * scales.astype(float).repeat(32, 1) + zeros.repeat(32, 1)


def probe(folder, *more, k=K, act="a.npy"):
    shape = ["-K", k, "-N", N, "--act", folder / act]
    run("probe", "-o", folder / "w.q4_1", "-M", M, "--force", *shape, *more)
    return ["matmul", folder / "w.q4_1", *shape]


def compare(folder, command, output, *more, status=1):
    output.tofile(folder / "device.bin")
    return report(*command, "--expect", folder / "device.bin", *more, status=status)["expect"]


def test_the_sums_are_numpys_from_every_type_of_activation(tmp_path):
    probe(tmp_path)
    act = np.load(tmp_path / "a.npy")
    assert act.dtype == "<f4" and len(np.unique(unpack(tmp_path / "w.q4_1")[0])) == 16
    want = (act @ decode(tmp_path / "w.q4_1").T).astype("f4")
    for name in "a.npy", "a.i8", "a.bf16", "a.f32", "a.bin":
        run(*probe(tmp_path, act=name), "-o", tmp_path / "y.npy", "--force")
        assert np.array_equal(np.load(tmp_path / "y.npy"), want)
    assert np.array_equal(widen(np.fromfile(tmp_path / "a.bin", "<u2")), act.ravel())


@pytest.mark.parametrize("k", [256, 17408])
def test_rounding_each_group_to_bf16_passes_and_a_wrong_layout_does_not(tmp_path, k):
    command = probe(tmp_path, k=k)
    x = np.load(tmp_path / "a.npy").reshape(M, 1, -1, 32)
    codes, scales, zeros = unpack(tmp_path / "w.q4_1", k)
    terms = x * codes.reshape(N, -1, 32)
    dots = floor_to_bf16(terms[..., ::2].sum(-1)) + floor_to_bf16(terms[..., 1::2].sum(-1))
    y = floor_to_bf16((dots * scales + zeros * floor_to_bf16(x.sum(-1))).sum(-1))
    halves = (y.view("<u4") >> 16).astype("<u2")
    assert compare(tmp_path, command, y, status=0)["type"] == "f32"
    expect = compare(tmp_path, command, halves, status=0)
    assert expect["type"] == "bf16"

    x, w = x.reshape(M, k).astype(float), decode(tmp_path / "w.q4_1", k)
    sizes = np.maximum(abs(x @ w.T), np.sqrt(x**2 @ (w**2).T))
    errors = abs(y - x @ w.T) / sizes
    assert expect["worst"] == pytest.approx(errors.max(), rel=0.01)
    strict = compare(tmp_path, command, halves, "--tolerance", 0.004)
    assert strict["differing"] == (errors > 0.004).sum()

    assert compare(tmp_path, command, y.T.copy())["transposed"]
    misread = (x @ decode(tmp_path / "w.q4_1", k, whole_columns=True).T).astype("f4")
    assert compare(tmp_path, command, misread)["other_order"]
    swapped = compare(tmp_path, command, y[:, np.arange(N) ^ 1])
    assert swapped["differing"] > 0.8 * M * N
    assert not (swapped["other_order"] or swapped["transposed"] or swapped["wrapped"])


def test_a_nan_from_the_device_differs(tmp_path):
    command = probe(tmp_path)
    run(*command, "-o", tmp_path / "y.f32")
    y = np.fromfile(tmp_path / "y.f32", "<f4").reshape(M, N)
    y[2, 40] = np.nan
    expect = compare(tmp_path, command, y)
    assert (expect["differing"], expect["worst"], expect["first"]["found"]) == (1, None, None)
    assert (
        "n = 40: found NaN" in run(*command, "--expect", tmp_path / "device.bin", status=1).stdout
    )


def test_a_single_code_lies_where_probe_says(tmp_path):
    n, k = 83, 605
    command = probe(tmp_path, "--single", f"{n},{k}", "--code", 9, "--act-pattern", "index")
    weights = decode(tmp_path / "w.q4_1")
    assert weights[n, k] == 9 and np.count_nonzero(weights) == 1
    run(*command, "-o", tmp_path / "y.npy")
    assert list(np.load(tmp_path / "y.npy")[:3, n] / 9 - 1) == [5, 6, 0]

    locate = ["probe", "-K", K, "-N", N, "--format", "q4_1", "--locate", f"{n},{k}"]
    [at] = report(*locate)["weight"]["positions"]
    data = bytearray((tmp_path / "w.q4_1").read_bytes())
    assert data[at["byte"]] == 9 << 4 * at["lane"]
    data[at["scale_byte"] + 1] += 1  # four times as large
    (tmp_path / "w.q4_1").write_bytes(data)
    assert decode(tmp_path / "w.q4_1")[n, k] == 36
    probe(tmp_path, "--uniform", "--code", 15)
    assert (decode(tmp_path / "w.q4_1") == 15).all()


def test_bad_input_is_refused(tmp_path):
    command, out = probe(tmp_path), tmp_path / "y"
    uniform = ["probe", "-K", K, "-N", N, "--uniform", "--code"]
    assert "0 to 15" in refusal(*uniform, -1, "-o", tmp_path / "x.q4_1", status=2)
    assert "-1 to 1" in refusal(*uniform, 2, "-o", tmp_path / "x.t2", status=2)
    assert "as bf16" in refusal(*command, "--expect", command[1])
    assert "f32 or bf16" in refusal(*command, "--expect", out, "--expect-type", "int32", status=2)
    sound = command[1].read_bytes()
    command[1].write_bytes(sound[:-1])
    assert "expected 46080 for q4_1" in refusal(*command, "-o", out)
    command[1].write_bytes(sound[:5120] + b"\xff\xff" + sound[5122:])
    assert "row 0, column 256 has a scale" in refusal(*command, "-o", out)
    assert not out.exists()


def test_floats_to_q4_1_and_back(tmp_path):
    weights = np.random.default_rng(2).normal(size=(70, 352)).astype("f4")
    np.save(tmp_path / "w.npy", weights)
    to_q4_1 = ["convert", tmp_path / "w.npy", tmp_path / "w.q4_1"]
    assert "--pad" in refusal(*to_q4_1)
    result = report(*to_q4_1, "--pad")
    padded = decode(tmp_path / "w.q4_1", 512)
    decoded = padded[:70, :352]
    assert np.count_nonzero(padded) == np.count_nonzero(decoded)
    error = np.linalg.norm(decoded - weights)
    assert result["error"] == pytest.approx(error / np.linalg.norm(weights), rel=0.01)
    kind = gguf.GGMLQuantizationType.Q4_1
    assert error < np.linalg.norm(gguf.dequantize(gguf.quantize(weights, kind), kind) - weights)
    assert not result["exact"]

    back = ["convert", tmp_path / "w.q4_1", tmp_path / "back.npy", "-K", 352, "-N"]
    assert "expected padding" in refusal(*back, 69)
    assert report(*back, 70)["exact"]
    assert np.array_equal(np.load(tmp_path / "back.npy"), decoded.astype("f4"))


def test_ternary_weights_keep_their_codes(tmp_path):
    shape = ["-K", 256, "-N", 1024]
    run("probe", *shape, "-o", tmp_path / "w.pb16i")
    run("convert", tmp_path / "w.pb16i", tmp_path / "w.npy")
    run("convert", tmp_path / "w.pb16i", tmp_path / "w.q4_1")
    assert set(np.unique(unpack(tmp_path / "w.q4_1", 256)[0])) == {0, 1, 2}
    assert np.allclose(decode(tmp_path / "w.q4_1", 256), np.load(tmp_path / "w.npy"), 2**-8, 0)
