"""What each way of choosing codes costs in KL, on two released models, beside llama.cpp.

The peer is llama.cpp's Q4_1 with a Q4_1 head, and an importance matrix from 8,000 tokens of
manuals, code and the model's own answers. Its file is imported, which keeps its codes, so that one
`eval` measures all. It needs the models from Hugging Face, and llama-imatrix and llama-quantize on
PATH. Each --calibrate takes minutes.

held_out.txt is for reporting. Compare recipes on other text, with --text.
"""

import argparse
import inspect
import json
import shutil
import textwrap
import time
from pathlib import Path
from pydoc_data.topics import topics

import smollm2
from quality_chart import draw
from timing import execute, judge, npu_pack, ram_disk

METHODS = {
    "minmax": ["--quantiser", "minmax"],
    "search": ["--quantiser", "search"],
    "default": [],
    "calibrate": ["--calibrate"],
}
LIMITS = {"135M": {"default": 0.95, "calibrate": 0.6}, "360M": {"default": 1.05, "calibrate": 0.85}}
TOPICS = "glaciers, the Roman army, jazz, good sleep, chess, taxes, whales, buying a car, Mars, tea"


def importance_text(source: Path) -> str:
    answers = []
    for topic in TOPICS.split(", "):
        flags = ["-p", f"Tell me about {topic}.", "-n", 256, "--temperature", 0.8, "--json"]
        turn = json.loads(npu_pack("chat", source, *flags))
        answers.append(f"{turn['prompt']}{turn['text']}<|im_end|>\n")
    manual = " ".join((topics["execmodel"] + topics["objects"]).split())
    return "".join([*answers, manual[:11000], inspect.getsource(textwrap)])


def make_peer(original: Path, folder: Path) -> Path:
    """Returns the importance file, beside which is peer.gguf."""
    matrix, text = folder / "imatrix.gguf", folder / "text.txt"
    if not (folder / "peer.gguf").exists():
        f16 = smollm2.convert_to_gguf(original, folder / "f16.gguf", untied=True)
        npu_pack("import", original, "-o", folder / "speaker", "-f")
        text.write_text(importance_text(folder / "speaker"))
        flags = ["-c", 512, "--chunks", 16, "--process-output", "--parse-special"]
        execute("llama-imatrix", "-m", f16, "-f", text, "-o", matrix, *flags)
        flags = ["--output-tensor-type", "q4_1", "--token-embedding-type", "f16"]
        execute("llama-quantize", "--imatrix", matrix, *flags, f16, folder / "peer.gguf", "Q4_1")
    return matrix


def measure(size: str, folder: Path, options: argparse.Namespace) -> dict[str, float]:
    original = smollm2.download(size)
    matrix = make_peer(original, folder)
    cases: dict[str, list[object]] = {"peer": [folder / "peer.gguf"]}
    cases["imatrix"] = [original, "--imatrix", matrix]
    cases |= {name: [original, *flags] for name, flags in METHODS.items()}
    arithmetic = ["--as", "flm"] if options.as_flm else ["--float"]
    found = {}
    for name in ["peer", *(options.methods or list(cases)[1:])]:
        start = time.perf_counter()
        if not (folder / name).exists():
            npu_pack("import", *cases[name], "-o", folder / name)
        seconds = time.perf_counter() - start
        flags = ["--against", original, "--window", 512, "--text", options.text, *arithmetic]
        report = json.loads(npu_pack("eval", folder / name, *flags, "--json"))
        found[name] = report["kl_mean"]
        label = f"{size} {name}: KL {found[name]:.4f}, top {report['top1_agreement']:.1%}"
        print(f"{label}, {report['tokens']} tokens; imported in {seconds:.1f} s", flush=True)
        if name in LIMITS[size]:
            judge(
                f"{size} {name} over the peer", found[name] / found["peer"], LIMITS[size][name], "x"
            )
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "methods", nargs="*", metavar="METHOD", help=", ".join(["imatrix", *METHODS])
    )
    parser.add_argument("--size", choices=LIMITS, action="append")
    parser.add_argument("--text", type=Path, default=Path(__file__).with_name("held_out.txt"))
    parser.add_argument("--as-flm", action="store_true")
    parser.add_argument("--keep", type=Path, help="a folder in which to keep and find the models")
    parser.add_argument("--chart", type=Path, help="an SVG to draw the figures in")
    options, figures = parser.parse_args(), {}
    if not shutil.which("llama-imatrix"):
        print("skipped: there is no llama-imatrix on PATH")
        return
    with ram_disk(0 if options.keep else 5_000_000_000) as temporary:
        for size in options.size or LIMITS:
            folder = (options.keep or temporary) / size
            folder.mkdir(parents=True, exist_ok=True)
            figures[size] = measure(size, folder, options)
    if options.chart:
        options.chart.write_text(draw(figures))


if __name__ == "__main__":
    main()
