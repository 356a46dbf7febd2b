"""The ternary and q4_1 matmuls beside the machine's read ceiling and any ggml builds.

    GGML=/path/libggml.so:/other/libggml.so python bench/matmul.py [--seconds S]

The figures are kept in matmul.json beside the program, for matmul_chart.py.
"""

import argparse
import json
import os
from typing import Any

from timing import PROGRAM, execute, judge

OURS = ("t2s2", "t2")

# By CPU level: the least share of the read ceiling at M=1, in percent; and for a peer's type and M,
# how many times as fast ours should be. With AVX-512, the peers use the same multipliers as we do.
SHARES = {
    "avx2": {"t2s2": 82, "t2": 82, "pb16i": 88},
    "avx512": {"t2s2": 78, "t2": 78, "pb16i": 80, "q4_1": 80},
}
LEADS = {
    "avx2": {("IQ2_BN_R4", 1): 1.55, ("IQ2_BN_R4", 16): 1.6, ("IQ2_BN_R4", 128): 1.6},
    "avx512": {("IQ2_BN_R4", 1): 1.25, ("IQ2_BN_R4", 16): 1.12, ("IQ2_BN_R4", 128): 1.05},
}


def find(
    report: Any, fmt: str | None, m: int | None, threads: int = 1, names: str = "matmul peer read"
) -> Any:
    """A row of the results, or None. No format and no M is the read ceiling."""
    for row in report["results"]:
        timed = row["name"] in names.split()
        if timed and (row["format"], row["m"], row["threads"]) == (fmt, m, threads):
            return row
    return None


def print_times(report: Any) -> None:
    rows = [row for row in report["results"] if row["m"]]
    columns = sorted({(row["threads"], row["m"]) for row in rows})
    print(f"Median ms for M rows / threads; K = {report['k']}, N = {report['n']}, {report['cpu']}")
    print(f"{'':14}" + "".join(f"{f'{m} / {threads}':>10}" for threads, m in columns))
    for name, fmt in dict.fromkeys((row["name"], row["format"]) for row in rows):
        times = (find(report, fmt, m, threads, name)["median_ms"] for threads, m in columns)
        label = f"{fmt}, AVX2" if name == "avx2" else fmt
        print(f"{label:14}" + "".join(f"{ms:10.2f}" for ms in times))


def print_verdicts(report: Any) -> None:
    level = "avx512" if report["cpu"] == "avx512" else "avx2"
    ceiling = find(report, None, None)["gb_per_s"]
    print(f"\nOne thread, whose read ceiling is {ceiling:.1f} GB/s")
    for fmt, least in SHARES[level].items():
        share = 100 * find(report, fmt, 1)["gb_per_s"] / ceiling
        judge(f"{fmt}, M=1, share of the read ceiling", share, least, "%", at_least=True)
    for (name, m), times in (LEADS[level] | {("TQ2_0", 16): 2.5}).items():
        if peer := find(report, name, m):
            for fmt in OURS:
                ratio = peer["median_ms"] / find(report, fmt, m)["median_ms"]
                judge(f"{fmt}, M={m}, against {name}", ratio, times, "x", at_least=True)
    if narrower := find(report, "q4_1", 16, names="avx2"):
        ratio = narrower["median_ms"] / find(report, "q4_1", 16)["median_ms"]
        judge("q4_1, M=16, against our AVX2 kernel", ratio, 1.8, "x", at_least=True)
    copy, convert = (find(report, fmt, None, names="copy convert") for fmt in (None, "t2s2"))
    share = 100 * convert["gb_per_s"] / copy["gb_per_s"]
    judge("t2 to t2s2, share of a copy", share, 70, "%", at_least=True)
    ratio = find(report, "pb16i", 1)["median_ms"] / find(report, "t2s2", 1)["median_ms"]
    judge("t2s2, M=1, against pb16i (2.12 by bytes)", ratio, 1.96, "x", at_least=True)
    for fmt in OURS:
        if two := find(report, fmt, 16, threads=2):
            ratio = find(report, fmt, 16)["min_ms"] / two["min_ms"]
            judge(f"{fmt}, M=16, two threads against one, best", ratio, 1.8, "x", at_least=True)


def main() -> None:
    parser = argparse.ArgumentParser(description="Times the ternary matmul.")
    parser.add_argument("--seconds", type=float, default=40)
    seconds = parser.parse_args().seconds
    libraries = [path for path in os.environ.get("GGML", "").split(":") if path]
    text = execute(PROGRAM.parent / "bench" / "matmul_peers", seconds, *libraries)
    (PROGRAM.parent / "matmul.json").write_text(text)
    print_times(json.loads(text))
    print_verdicts(json.loads(text))
    if not libraries:
        print("To time llama.cpp or ik_llama.cpp too, set GGML to their libggml.so files.")


if __name__ == "__main__":
    main()
