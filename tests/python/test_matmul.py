"""matmul, probe and bench, as a kernel's author would use them."""

import numpy as np
import pytest
from program import refusal, report, run

K, N, M = 768, 2048, 5
FORMATS = ["t2", "pb16i", "t2s1", "t2s2"]


def probe(folder, fmt, *more, k=K, n=N):
    """Writes a matrix and activations, and returns the arguments that multiply them."""
    weights, act = folder / f"w_{fmt}.bin", folder / "a.i8"
    shape = ["--format", fmt, "-K", k, "-N", n, "-M", M, "--act", act]
    run("probe", "-o", weights, "--force", *shape, *more)
    return ["matmul", weights, *shape]


def sums(folder, command, env=None):
    run(*command, "-o", folder / "s.i64", "--force", env=env)
    return np.fromfile(folder / "s.i64", "<i8").reshape(M, -1)


def compare(folder, command, output, *more, status=1):
    output.tofile(folder / "device.bin")
    result = report(*command, "--expect", folder / "device.bin", *more, status=status)
    assert result["ok"] == (status == 0)
    return result["expect"]


def planes(s):
    high = (s >> 21) - 3  # lo is a running sum, and need not be reduced
    return np.stack([s - (high << 21), high], axis=1).astype("<i4")


def test_every_format_gives_numpys_sums(tmp_path):
    commands = [probe(tmp_path, fmt, "--seed", 7) for fmt in FORMATS]
    tiles = np.fromfile(tmp_path / "w_t2.bin", np.uint8).reshape(N // 32, K // 256, 2176)
    lanes = tiles[..., :2048].reshape(N // 32, -1, 32, 64, 1) >> np.arange(0, 8, 2) & 3
    codes = lanes.transpose(0, 2, 1, 3, 4).reshape(N, K) - 1
    scales = tiles[..., 2048:].copy().view("<f2").reshape(N // 32, -1, 32, 2)
    scales = scales.transpose(0, 2, 1, 3).reshape(N, -1).astype(float)
    e_ref = np.fromfile(tmp_path / "w_t2s2.ref", "<i2", N)
    multipliers = np.ldexp(scales, -e_ref[:, None]).astype(np.int64).repeat(128, axis=1)
    act = np.fromfile(tmp_path / "a.i8", np.int8).reshape(M, K).astype(np.int64)
    assert set(np.unique(codes)) == {-1, 0, 1}
    for command in commands:
        assert np.array_equal(sums(tmp_path, command), act @ (codes * multipliers).T)
    assert np.array_equal(
        sums(tmp_path, commands[0], {"NPK_CPU": "scalar"}), sums(tmp_path, commands[0])
    )


def test_a_right_output_passes_in_each_type(tmp_path):
    command = probe(tmp_path, "t2s2")
    s = sums(tmp_path, command)
    for name, output in {"int64": s, "int32": s.astype("<i4"), "planes": planes(s)}.items():
        expect = compare(tmp_path, command, output, status=0)
        assert (expect["type"], expect["differing"], expect["first"]) == (name, 0, None)
    assert compare(tmp_path, command, planes(s), "--expect-type", "int64")["differing"] > 0


def test_differences_are_located_and_counted(tmp_path):
    command = probe(tmp_path, "pb16i")
    s = sums(tmp_path, command)
    wrong = s.copy()
    wrong[1, 900] += 1
    wrong[3, 17:20] -= 5
    for output in (wrong, planes(wrong)):
        expect = compare(tmp_path, command, output)
        assert expect["differing"] == 4
        assert expect["first"] == {"m": 1, "n": 900, "expected": s[1, 900], "found": s[1, 900] + 1}
        assert (expect["m_range"], expect["n_range"]) == ([1, 3], [17, 900])
        assert not (expect["wrapped"] or expect["other_order"] or expect["transposed"])
    text = run(*command, "--expect", tmp_path / "device.bin", status=1).stdout
    assert "4 of 10240 sums differ" in text and "m = 1, n = 900" in text
    assert compare(tmp_path, command, s.T.copy())["transposed"]


@pytest.mark.parametrize(("stored", "read_as"), [("t2s1", "t2s2"), ("t2s2", "t2s1")])
def test_the_other_order_is_recognised(tmp_path, stored, read_as):
    command = probe(tmp_path, stored)
    misread = sums(tmp_path, [read_as if word == stored else word for word in command])
    assert compare(tmp_path, command, misread)["other_order"]
    assert (
        f"read as {read_as}" in run(*command, "--expect", tmp_path / "device.bin", status=1).stdout
    )


def test_a_wrap_at_32_bits_is_recognised(tmp_path):
    command = probe(
        tmp_path, "t2s2", "--uniform", "--code", -1, "--act-pattern", "lowest", k=17408, n=1024
    )
    s = sums(tmp_path, command)
    assert (s == 17408 * 128 * 1024).all()
    assert (tmp_path / "w_t2s2.ref").read_bytes()[-1] == 1
    for output in (s.astype("<i4"), s.astype("<i4").astype("<i8")):
        expect = compare(tmp_path, command, output)
        assert expect["wrapped"] and not expect["other_order"]
    compare(tmp_path, command, planes(s), status=0)


def test_a_single_code_lies_where_probe_says(tmp_path):
    n, k = 1337, 605
    weight = report("probe", "-K", K, "-N", N, "--locate", f"{n},{k}")["weight"]
    assert (weight["core"], weight["column"]) == (20, 5)
    assert sorted(at["format"] for at in weight["positions"]) == sorted(FORMATS)
    for at in weight["positions"]:
        path = tmp_path / f"w_{at['format']}.bin"
        probe(tmp_path, at["format"], "--uniform", "--code", 0)
        zeros = np.fromfile(path, np.uint8)
        command = probe(tmp_path, at["format"], "--single", f"{n},{k}", "--act-pattern", "index")
        change = np.fromfile(path, np.uint8) - zeros
        assert list(np.flatnonzero(change)) == [at["byte"]]
        assert change[at["byte"]] == 1 << at["lane"] * at["lane_bits"]
        s = sums(tmp_path, command)
        assert list(s[:3, n] // 1024 - 1) == [5, 6, 0] and np.count_nonzero(s) == M


def test_an_images_shape_and_m_may_be_left_out(tmp_path):
    weights = probe(tmp_path, "t2s1")[1]
    result = report(
        "matmul", weights, "--format", "t2s1", "--act", tmp_path / "a.i8", "-o", tmp_path / "s"
    )
    assert (result["k"], result["n"], result["m"]) == (K, N, M)


def test_bad_input_is_refused(tmp_path):
    command = probe(tmp_path, "t2", n=96)
    weights, act, out = command[1], tmp_path / "a.i8", tmp_path / "out"
    bare = ["matmul", weights, "--format", "t2", "--act", act, "-o", out]
    assert "give -K and -N" in refusal(*bare, status=2)
    assert "expected 13056" in refusal(*bare, "-K", K, "-N", 64)
    assert "M = 6" in refusal(*bare, "-K", K, "-N", 96, "-M", 6)
    assert "--expect" in refusal(*command, status=2)
    assert "as int32" in refusal(*command, "--expect", act, "-o", out, "--expect-type", "int32")
    (tmp_path / "earlier").touch()
    assert "--force" in refusal(*command, "-o", tmp_path / "earlier", status=2)
    weights.write_bytes(b"\xff" + weights.read_bytes()[1:])
    assert "row 0, column 0 holds the reserved code" in refusal(*command, "-o", out)
    assert not out.exists()

    shape = ["probe", "-K", K, "-N", N]
    assert "nothing to do" in refusal(*shape, status=2)
    assert "n below 2048" in refusal(*shape, "--locate", "2048,0", status=2)
    assert "a row and a column" in refusal(*shape, "--locate", "7", status=2)
    assert "a name each" in refusal(*shape, "-o", tmp_path / "w.ref", status=2)
    assert "1024" in refusal("probe", "-K", K, "-N", 96, "-o", out)


def test_bench_reports_every_case():
    result = report("bench", "--seconds", 0.01, "-K", 256, "-N", 1024, "--threads", 2)
    assert result["cpu"] in ("scalar", "avx2", "avx512") and result["pool_bytes"] > 256e6
    cases = [("matmul", fmt, m) for fmt in [*FORMATS, "q4_1"] for m in (1, 16, 128)]
    cases += [("read", None, None), ("copy", None, None)]
    cases += [("convert", "t2s2", None), ("convert", "pb16i", None)]
    found = [(row["name"], row["format"], row["m"], row["threads"]) for row in result["results"]]
    assert sorted(found, key=str) == sorted(((*c, t) for c in cases for t in (1, 2)), key=str)
    assert all(0 < r["min_ms"] <= r["median_ms"] and r["gb_per_s"] > 0 for r in result["results"])
    text = run("bench", "--seconds", 0.01, "-K", 256, "-N", 96, "-M", 1).stdout
    assert "% of read" in text and "t2s2" not in text
    assert max(map(len, text.splitlines())) <= 80


def test_the_output_cannot_replace_an_input(tmp_path):
    command = probe(tmp_path, "t2s2")
    before = (tmp_path / "a.i8").read_bytes()
    assert "replace an input" in refusal(*command, "-o", tmp_path / "a.i8", "--force", status=2)
    assert (tmp_path / "a.i8").read_bytes() == before


def test_an_extension_sets_the_format(tmp_path):
    shape = ["-K", 256, "-N", 1024]
    for name, fmt in {"a.pb16i": "pb16i", "b.t2": "t2", "c.t2s": "t2s2", "d.Q4_1": "q4_1"}.items():
        run("probe", *shape, "-o", tmp_path / name)
        run("probe", *shape, "-o", tmp_path / fmt, "--format", fmt)
        assert (tmp_path / name).read_bytes() == (tmp_path / fmt).read_bytes()
    run("probe", *shape, "-o", tmp_path / "e.t2s", "--format", "t2s1", "--act", tmp_path / "a.i8")
    before = sorted(tmp_path.iterdir())
    multiply = ["matmul", tmp_path / "b.t2", *shape, "--act", tmp_path / "a.i8"]
    for command, words in [
        (["probe", *shape, "-o", tmp_path / "x.pb16i", "--format", "t2s2"], "--format is t2s2"),
        (["probe", *shape, "-o", tmp_path / "x.npy"], "stands for plain numbers"),
        (["probe", *shape, "--act", tmp_path / "x.i64"], "stands for int64"),
        ([*multiply, "-o", tmp_path / "x.f32"], "stands for f32"),
        ([*multiply, "-o", tmp_path / "x", "--tolerance", 1], "are exact"),
        (["matmul", tmp_path / "e.t2s", *multiply[2:], "-o", tmp_path / "x"], "give --format"),
    ]:
        assert words in refusal(*command, status=2)
    assert sorted(tmp_path.iterdir()) == before
    assert report(*multiply, "-o", tmp_path / "s.npy")["format"] == "t2"
