"""The README's conversions as calls of the module. With the argument `fork`, in a forked child."""

import multiprocessing
import sys

import npupack


def convert() -> None:
    npupack.import_model("my-tune-Q4_K_M.gguf", "my-tune")
    assert npupack.verify("my-tune", against="my-tune-Q4_K_M.gguf")["ok"]
    npupack.install("my-tune", as_="my-tune")

    npupack.import_model(
        "hf://org/tune",
        lora="./my-adapter",
        install="tuned",
        calibrate=True,
        calibration_tokens=256,
    )

    npupack.sample("sample.gguf")
    npupack.import_model("sample.gguf", "sample")
    npupack.stream("sample")
    assert npupack.verify("sample", against="sample.gguf")["ok"]
    assert npupack.eval("sample", against="sample.gguf", tokens=[1, 2, 3, 4])["tokens"] == 3
    assert npupack.chat("sample", "What is the capital of France?", n=4)["ids"]

    npupack.probe("w.t2s", K=256, N=1024, act="a.i8")
    npupack.matmul("w.t2s", "sums.i64", format="t2s2", act="a.i8")


if sys.argv[1:] == ["fork"]:
    # The parent has used threads and libcurl by the time that it forks.
    npupack.import_model("hf://org/tune", "parent", threads=4)
    child = multiprocessing.get_context("fork").Process(target=convert, daemon=True)
    child.start()
    child.join(120)
    assert child.exitcode == 0
else:
    convert()
