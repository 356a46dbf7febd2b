"""The program's commands. Each takes its flags as keywords, and returns its JSON report.

`dry_run=True` is `--dry-run`, `as_="x"` is `--as x`, and `K=256` is `-K 256`. None and False leave
a flag out. A list of paths repeats a flag, and a list of integers is joined with commas.
"""

import ctypes as c
import json
from collections.abc import Iterable

from ._library import Failure, library
from ._request import Flag, Path, Progress, encode, request
from .errors import CheckError, Report


def command(
    name: str, /, *operands: Path, progress: Progress | None = None, **flags: Flag
) -> Report:
    """Runs any command by its name. Every status but 0 is an exception."""
    text, failure = c.c_char_p(), Failure()
    try:
        with request(operands, flags, progress) as asked:
            status = library.npk_python_command(encode(name), asked, c.byref(text), failure)
        report: Report = json.loads(text.value or b"{}")
    finally:
        library.npk_report_free(text)
    if status:
        error = failure.exception(status)
        error.report = report or None
        raise error
    return report


def _verdict(name: str, /, *operands: Path, progress: Progress | None, **flags: Flag) -> Report:
    """For a command whose report says whether its check passed."""
    try:
        return command(name, *operands, progress=progress, **flags)
    except CheckError as error:
        if error.report is None:
            raise
        return error.report


def info(path: Path, *, progress: Progress | None = None, **flags: Flag) -> Report:
    """Describes a model from its headers."""
    return command("info", path, progress=progress, **flags)


def import_model(
    source: Path,
    output: Path | None = None,
    *,
    lora: Path | Iterable[Path] = (),
    progress: Progress | None = None,
    **flags: Flag,
) -> Report:
    """Writes a complete model directory."""
    return command("import", source, output=output, lora=lora, progress=progress, **flags)


def stream(directory: Path, *, progress: Progress | None = None, **flags: Flag) -> Report:
    """Adds a ternary directory's NPU images."""
    return command("stream", directory, progress=progress, **flags)


def verify(
    path: Path, *, against: Path | None = None, progress: Progress | None = None, **flags: Flag
) -> Report:
    """Checks a directory or container. A fault is no exception: `["ok"]` is then False."""
    return _verdict("verify", path, against=against, progress=progress, **flags)


def diff(first: Path, second: Path, *, progress: Progress | None = None, **flags: Flag) -> Report:
    """Compares two models. A difference is no exception: `["same"]` is then False."""
    return _verdict("diff", first, second, progress=progress, **flags)


def export(
    directory: Path, output: Path, *, progress: Progress | None = None, **flags: Flag
) -> Report:
    """Writes a Hugging Face safetensors folder back out."""
    return command("export", directory, output=output, progress=progress, **flags)


def tower(
    source: Path, output: Path | None = None, *, progress: Progress | None = None, **flags: Flag
) -> Report:
    """Converts a vision tower, or with `verify=FILE` answers in `["ok"]`."""
    return _verdict("tower", source, output=output, progress=progress, **flags)


def install(
    directory: Path | None = None, *, progress: Progress | None = None, **flags: Flag
) -> Report:
    """Registers a directory with a runtime `as_` a tag, or undoes that with `remove=TAG`."""
    operands = () if directory is None else (directory,)
    return command("install", *operands, progress=progress, **flags)


def list(*, progress: Progress | None = None, **flags: Flag) -> Report:
    """Lists the installed models, or with `bases=True` the base models."""
    return command("list", progress=progress, **flags)


def chat(
    model: Path, prompt: str | None = None, *, progress: Progress | None = None, **flags: Flag
) -> Report:
    """Answers `prompt`, or the file `messages`, through the model's own template."""
    return command("chat", model, prompt=prompt, progress=progress, **flags)


def run(
    model: Path, prompt: str | None = None, *, progress: Progress | None = None, **flags: Flag
) -> Report:
    """Continues `prompt`, or `tokens`, on the CPU."""
    return command("run", model, prompt=prompt, progress=progress, **flags)


def eval(model: Path, *, against: Path, progress: Progress | None = None, **flags: Flag) -> Report:
    """Measures perplexity and KL divergence. Raises CheckError above `max_kl`."""
    return command("eval", model, against=against, progress=progress, **flags)


def twin(
    *, pack_1_8: Path, pack_1_9: Path, progress: Progress | None = None, **flags: Flag
) -> Report:
    """Measures a Ryzen AI 1.9 pack against its 1.8 twin."""
    return command("twin", pack_1_8=pack_1_8, pack_1_9=pack_1_9, progress=progress, **flags)


def convert(
    source: Path, output: Path, *, progress: Progress | None = None, **flags: Flag
) -> Report:
    """Converts one matrix from file to file."""
    return command("convert", source, output, progress=progress, **flags)


def matmul(
    weights: Path,
    output: Path | None = None,
    *,
    act: Path,
    progress: Progress | None = None,
    **flags: Flag,
) -> Report:
    """Computes exact sums from files, or with `expect=FILE` answers in `["ok"]`."""
    return _verdict("matmul", weights, output=output, act=act, progress=progress, **flags)


def probe(output: Path | None = None, *, progress: Progress | None = None, **flags: Flag) -> Report:
    """Writes a test matrix and activations for a kernel."""
    return command("probe", output=output, progress=progress, **flags)


def sample(
    output: Path, *, fold: bool | None = None, progress: Progress | None = None, **flags: Flag
) -> Report:
    """Writes a small seeded ternary model. `fold=False` is `--no-fold`."""
    flags = {"fold": fold, "no_fold": fold is False} | flags
    return command("sample", output=output, progress=progress, **flags)


def bench(*, progress: Progress | None = None, **flags: Flag) -> Report:
    """Times the kernels beside this machine's ceilings."""
    return command("bench", progress=progress, **flags)
