"""What can be wrong with an input of any format, through `info`, `import` and `verify`."""

import json
import os
import shutil
import struct
from dataclasses import dataclass, replace
from pathlib import Path

import pytest
from program import refusal, report, run
from raw_files import framed, header_of, tiny_model

POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:%s\nsize 4920734016\n" % (
    b"0" * 64
)


@dataclass
class Source:
    path: Path  # as a user would give it
    file: Path  # which holds the weights

    def tensors(self):
        return sorted(report("info", self.path, "--tensors")["tensors"], key=lambda t: t["offset"])

    def patch(self, offset, data):
        with self.file.open("r+b") as file:
            file.seek(offset)
            file.write(data)


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    """One model as a GGUF, a directory of ours, somebody else's, and a Hugging Face folder."""
    folder = tmp_path_factory.mktemp("clean")
    run("import", tiny_model().write(folder / "model.gguf"), "-o", folder / "ours")
    run("export", folder / "ours", "-o", folder / "hf")
    shutil.copytree(folder / "ours", folder / "theirs")
    (folder / "theirs" / "npu-pack.json").unlink()
    return folder


@pytest.fixture(params=["model.gguf", "theirs/model.q4nx", "hf/model.safetensors"])
def source(request, clean, tmp_path):
    shutil.copytree(clean, tmp_path, dirs_exist_ok=True)
    return Source(tmp_path / request.param.split("/")[0], tmp_path / request.param)


def refusals(source):
    """The message of each command that reads `source`."""
    folder = source.path.parent
    yield refusal("info", source.path)
    yield refusal("import", source.path, "-o", folder / "out")
    yield refusal("verify", folder / "ours", "--against", source.path)
    assert not (folder / "out").exists()


def flagged(*args):
    """What `verify` says, whether as a failed check or as a refusal."""
    done = run("verify", *args, "--json", status=None)
    assert done.returncode in (1, 3)
    return done.stdout


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (POINTER, ["Git LFS pointer", "4.9 GB", "git lfs pull"]),
        (b"\n<!DOCTYPE html>\n<title>401</title>", ["HTML page"]),
        (b"Entry not found", ["text file", "Entry not found"]),
        (b"", ["is empty"]),
        (bytes(4096), ["unfinished download"]),
        (b"PK\x03\x04" + bytes(64), ["PyTorch"]),
    ],
    ids=["pointer", "page", "text", "empty", "zeros", "zip"],
)
def test_a_stand_in_says_what_it_is(source, content, words):
    source.file.write_bytes(content)
    for message in refusals(source):
        assert all(word in message for word in [source.file.name, *words]), message


def test_a_cut_gives_both_lengths_and_the_first_tensor(source):
    tensors = source.tensors()
    whole = tensors[-1]["offset"] + tensors[-1]["bytes"]
    for length, first in (whole - 1, tensors[-1]), (tensors[12]["offset"] + 5, tensors[12]):
        os.truncate(source.file, length)
        for message in refusals(source):
            assert f"expected {whole} bytes, found {length}" in message
            assert f"'{first['name']}'" in message
    os.truncate(source.file, 700)
    for message in refusals(source):
        assert "inside its header: expected at least" in message
        assert "found 700" in message


def test_a_tail_of_zeros_is_an_unfinished_download(source, tmp_path):
    size = source.file.stat().st_size
    source.patch(size - 100_000, bytes(100_000))
    run("info", source.path)
    assert "unfinished download" in refusal("import", source.path, "-o", tmp_path / "out")
    assert "unfinished download" in flagged(tmp_path / "ours", "--against", source.path)
    if source.file.suffix == ".q4nx":
        assert "unfinished download" in flagged(source.path)


@pytest.mark.parametrize("bits", [b"\xff\x7f", None], ids=["nan", "infinity"])
def test_a_value_that_is_not_finite_is_refused_with_its_row(source, tmp_path, bits):
    tensor = next(t for t in source.tensors() if t["role"] == "up_proj")
    infinity = {"Q4_1": b"\x00\x7c", "F32": b"\x00\x00\x80\x7f"}.get(tensor["kind"], b"\x80\x7f")
    at = 5120 + 2 * 5 if tensor["kind"] == "q4_1" else 37 * tensor["bytes"] // 256
    source.patch(tensor["offset"] + at, bits * 2 if bits else infinity)
    message = refusal("import", source.path, "-o", tmp_path / "out")
    assert tensor["name"] in message
    assert "row 37" in message
    assert not (tmp_path / "out").exists()


def test_the_format_comes_from_the_bytes(source, tmp_path):
    def container(path):
        run("import", path, "-o", f"{tmp_path}/out put/", "--force")
        return (tmp_path / "out put" / "model.q4nx").read_bytes()

    expected = container(source.path)
    odd = source.path.rename(tmp_path / "my mod\u00e8le \u6a21\u578b.ZIP")
    assert container(f"{odd}/" if odd.is_dir() else odd) == expected
    file = odd / source.file.name if odd.is_dir() else odd
    for name in "WEIGHTS" + source.file.suffix.upper(), "weights", "weights.onnx":
        file = file.rename(file.with_name(name))
        assert container(file) == expected


def test_a_path_that_does_not_exist_is_status_4(tmp_path):
    assert "nothing" in refusal("info", tmp_path / "nothing", status=4)
    (tmp_path / "link").symlink_to("nothing")
    assert "link to a file that is gone" in refusal("info", tmp_path / "link")


@pytest.mark.parametrize(
    ("names", "words"),
    [
        ([], "empty directory"),
        (["README.md"], "holds no model"),
        (["config.json"], "no weights"),
        (["config.json", "consolidated.pth"], "'consolidated.pth', but no safetensors"),
        (["adapter_config.json", "adapter_model.safetensors"], "LoRA adapter"),
        (["model.gguf.part"], "unfinished download"),
        (["a-Q4_0.gguf", "a-Q8_0.gguf"], "2 GGUF models"),
        (["model-00001-of-00002.safetensors"], "no model.safetensors.index.json"),
    ],
)
def test_a_folder_without_a_model_says_what_it_holds(tmp_path, names, words):
    for name in names:
        (tmp_path / name).write_text("{}")
    assert words in refusal("info", tmp_path)


@pytest.mark.parametrize("kind", ["gguf", "q4nx"])
def test_hostile_names_are_escaped(clean, tmp_path, kind):
    name = '../../x/"\x1b[2J\x07\r\n\tNext: \u009b'
    if kind == "gguf":
        model = tiny_model()
        model.keys["general.name"] = name
        model.tensors[name] = replace(model.tensors["output.weight"])
        path = model.write(tmp_path / "model.gguf")
    else:
        path = shutil.copytree(clean / "theirs", tmp_path / "theirs")
        (path / "model.q4nx").write_bytes(framed(header_of({name: (name, [4])})) + b"data")
    assert report("info", path, "--tensors")["tensors"][-1]["name"] == name
    for args in ["info"], ["info", "--tensors"], ["import", "-o", tmp_path / "out"]:
        done = run(*args, path, status=None)
        shown = done.stdout + done.stderr
        assert "\\x1b[2J" in shown
        assert all(line.isprintable() for line in shown.split("\n"))
        assert not any(line.startswith("\\x09Next") for line in shown.split("\n"))
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("owner", ["ours", "theirs"])
def test_another_models_config_is_named(clean, tmp_path, owner):
    folder = shutil.copytree(clean / owner, tmp_path / owner)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"intermediate_size": 512}))
    problems = report("verify", folder, status=1)["problems"]
    assert any("up_proj" in p["tensor"] and "config.json" in p["message"] for p in problems)


@pytest.mark.parametrize("with_config", [True, False])
def test_an_unknown_chunk_width_is_named(clean, tmp_path, with_config):
    data = (clean / "theirs" / "model.q4nx").read_bytes()
    header = json.loads(data[8 : 8 + struct.unpack_from("<Q", data)[0]])
    shapes = {name: (entry["dtype"], entry["shape"]) for name, entry in header.items()}
    header = header_of(shapes | {"lm_head.weight": ("I8", [2, 9216])})
    (tmp_path / "model.q4nx").write_bytes(framed(header) + b"\x11" * (len(data) + 9216))
    if with_config:
        shutil.copy(clean / "theirs" / "config.json", tmp_path)
    described = run("info", tmp_path)
    for said in described.stdout + described.stderr, flagged(tmp_path):
        assert all(word in said for word in ["lm_head.weight", "9216", "4736", "5120", "8704"])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_files_may_be_saved_by_any_editor(clean, tmp_path, encoding):
    folder = shutil.copytree(clean / "ours", tmp_path / "ours")
    before = report("info", folder)
    for name in "config.json", "npu-pack.json":
        text = json.dumps(json.loads((folder / name).read_text()), indent="\t", sort_keys=True)
        (folder / name).write_text(text, encoding=encoding, newline="\r\n")
    assert report("info", folder) == before
    assert report("verify", folder)["ok"]
