"""Models by name, against a hub of the tests' own."""

import fcntl
import hashlib
import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from family_models import Geometry, Layout
from hf_folder import checkpoint
from loopback_hub import COMMIT, REPOSITORY, TOKEN, Hub
from program import PROGRAM, report, run
from quantised_folders import lora, save
from raw_files import Q4_1, tiny_model

NAME = f"hf://{REPOSITORY}"


@pytest.fixture
def hub(tmp_path, monkeypatch):
    hub = Hub()
    hub.start()
    for name in list(os.environ):
        if name.startswith(("HF_", "HUGGING")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HF_ENDPOINT", hub.url())
    monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    yield hub
    hub.stop()


@pytest.fixture
def source(hub, tmp_path):
    folder = checkpoint("llama").save(tmp_path / "source")
    (folder / "README.md").write_text("---\nlicense: mit\nbase_model:\n- org/base\n---\nA tune.")
    for name in "pytorch_model.bin", "consolidated.safetensors", "training_args.bin":
        (folder / name).write_text("not needed")
    hub.offer(folder)
    return folder


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "home/hub/models--org--tune"


def failure(*args, status=4):
    return report(*args, status=status)["error"]["message"]


def test_only_what_is_needed_is_fetched_and_only_once(hub, source, cache, tmp_path):
    run("import", NAME, "-o", tmp_path / "out")
    held = {path.name: path for path in (cache / "snapshots" / COMMIT).iterdir()}
    assert held.keys() == {
        "README.md",
        "config.json",
        "model.safetensors",
        "tokenizer.json",
        "tokenizer_config.json",
    }
    assert hub.sent == sum((source / name).stat().st_size for name in held)
    manifest = json.loads((tmp_path / "out/npu-pack.json").read_text())
    assert (manifest["source_repository"], manifest["source_revision"]) == (REPOSITORY, COMMIT)
    assert all(
        f"`{word}`" in (tmp_path / "out/README.md").read_text()
        for word in ("mit", "org/base", REPOSITORY)
    )

    hub.sent = 0
    for name in (
        f"{NAME}@{COMMIT}",
        f"{NAME}@refs/pr/1",
        f"https://huggingface.co/{REPOSITORY}/tree/main?x=1",
        cache,
    ):
        run("verify", tmp_path / "out", "--against", name)
    assert hub.sent == 0


def test_the_hubs_own_client_and_we_share_the_cache(hub, source, cache):
    def download(name):
        script = f"import huggingface_hub as h; print(h.hf_hub_download({REPOSITORY!r}, {name!r}))"
        return subprocess.run(
            [sys.executable, "-c", script], check=True, capture_output=True, text=True
        ).stdout

    download("tokenizer.json")
    hub.requests.clear()
    assert report("diff", NAME, source)["same"]
    assert not any("tokenizer.json" in path for _, path, _ in hub.requests)
    hub.sent = 0
    assert download("model.safetensors").strip() == str(
        cache / "snapshots" / COMMIT / "model.safetensors"
    )
    assert hub.sent == 0


@pytest.mark.parametrize("faults", [["cut"] * 7, ["429", "503"]])
def test_a_cut_or_a_busy_server_costs_no_byte_twice(hub, source, faults):
    hub.faults = list(faults)
    assert report("diff", NAME, source)["same"]
    assert not hub.faults and hub.sent < 1.02 * (source / "model.safetensors").stat().st_size


@pytest.mark.parametrize("ignores_ranges", [False, True])
def test_a_later_run_resumes(hub, source, cache, ignores_ranges):
    hub.faults = ["cut", "403"]
    failure("diff", NAME, source)
    hub.sent, hub.ignores_ranges = 0, ignores_ranges
    assert report("diff", NAME, source)["same"]
    assert ignores_ranges or hub.sent < 0.52 * (source / "model.safetensors").stat().st_size
    assert not list(cache.glob("blobs/*.incomplete"))


def test_a_wrong_digest_is_refused_and_not_kept(hub, source, cache):
    hub.faults = ["wrong"]
    assert "digest" in failure("diff", NAME, source, status=3)
    assert all(path.stat().st_size < 100_000 for path in cache.glob("blobs/*"))
    hub.listed["config.json"] = {"oid": "0" * 40}
    assert "config.json does not have" in failure("diff", NAME, source, status=3)

    hub.listed.clear()
    (cache / "blobs" / f"{hub.entry('model.safetensors')['lfs']['oid']}.incomplete").write_text(
        "spoilt"
    )
    assert report("diff", NAME, source)["same"]


@pytest.mark.parametrize("place", ["variable", "file"])
def test_the_token_goes_to_the_hub_and_nowhere_else(hub, source, tmp_path, place):
    hub.gated = True
    assert "Accept its terms" in failure("import", NAME, "-o", tmp_path / "out")
    if place == "file":
        (tmp_path / "home/token").write_text(f"{TOKEN}\n")
    done = run("import", NAME, "-o", tmp_path / "out", env={"HF_TOKEN": TOKEN * (place != "file")})
    elsewhere = [token for host, _, token in hub.requests if "localhost" in host]
    assert elsewhere and not any(elsewhere)
    written = [
        p.read_bytes()
        for folder in ("out", "home/hub")
        for p in (tmp_path / folder).rglob("*")
        if p.is_file()
    ]
    assert not any(
        TOKEN.encode() in data for data in [*written, done.stdout.encode(), done.stderr.encode()]
    )


def test_downloads_at_once_agree(hub, source):
    with ThreadPoolExecutor() as pool:
        assert all(pool.map(lambda _: report("diff", NAME, source)["same"], range(3)))
    assert hub.sent < 1.02 * (source / "model.safetensors").stat().st_size


def test_the_clients_lock_is_waited_for(hub, source, cache):
    path = (
        cache.parent
        / ".locks"
        / cache.name
        / f"{hub.entry('model.safetensors')['lfs']['oid']}.lock"
    )
    path.parent.mkdir(parents=True)
    with path.open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        process = subprocess.Popen([PROGRAM, "diff", NAME, source, "--quiet"])
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(0.5)
    assert process.wait() == 0


def test_offline_works_from_the_cache(hub, source):
    offline = {"HF_HUB_OFFLINE": "1"}
    assert "not in the cache" in report("info", NAME, status=4, env=offline)["error"]["message"]
    run("diff", NAME, source)
    hub.requests.clear()
    assert report("diff", NAME, source, env=offline)["same"]
    assert not hub.requests


def test_a_proxy_is_used(hub, source):
    run("info", NAME, env={"HF_ENDPOINT": hub.url(1), "http_proxy": hub.url()}, status=None)
    assert hub.requests[0][1].startswith(hub.url(1))


def test_no_name_from_the_server_leaves_the_cache(hub, source, tmp_path):
    for name in "additional_chat_templates/../../../../../../escaped", f"{tmp_path}/escaped":
        hub.files[name] = source / "README.md"
    assert "no file inside the repository" in run("diff", NAME, source).stderr
    shutil.rmtree(tmp_path / "home")
    hub.listed["config.json"] = {"oid": "../../../../escaped"}
    failure("diff", NAME, source)
    assert not list(tmp_path.rglob("escaped*"))


def test_the_free_space_is_checked_first(hub, source):
    hub.listed["model.safetensors"] = {"lfs": {"oid": "0" * 64, "size": 1 << 55}}
    assert "free" in failure("diff", NAME, source)
    assert hub.sent == 0


def test_info_and_a_dry_run_fetch_headers_only(hub, source, tmp_path):
    local = report("import", source, "--dry-run")
    assert report("import", NAME, "--dry-run")["plan"] == local["plan"]
    assert hub.sent < 100_000

    layout = Layout(replace(Geometry("qwen3", 2048, 6144, 28, 16, 8, 128, 151936), tied=False))
    layout.keys["padding"] = ["a vocabulary takes megabytes"] * 100_000
    hub.files["big-F16.gguf"] = big = layout.write_hollow(tmp_path / "big.gguf")
    hub.sent = 0
    remote, local = report("info", f"{NAME}:f16"), report("info", big)
    assert remote["flm_base"]["tag"] == "qwen3:1.7b" and remote["groups"] == local["groups"]
    assert remote["file_bytes"] > 4e9 and 3.6e6 < hub.sent < 4.3e6
    assert not list(tmp_path.glob("npu-pack-headers*")) and not (tmp_path / "home").exists()


def test_a_gguf_by_its_type_or_name_with_all_its_parts(hub, tmp_path):
    model = tiny_model(matrix_type=Q4_1)
    whole = model.write(tmp_path / "whole.gguf")
    for i, part in enumerate(model.split(2), 1):
        hub.files[f"Q4_1/a tune-Q4_1-0000{i}-of-00002.gguf"] = part.write(tmp_path / f"{i}.gguf")
    hub.files["mmproj-F16.gguf"] = whole
    assert report("info", NAME)["importable"]
    assert report("diff", NAME, whole)["same"]

    hub.files |= dict.fromkeys(
        ["t-IQ2_M.gguf", "t-Q8_0.gguf", "t.Q4_K_M.gguf", "t-Q4_K_S.gguf"], whole
    )
    choices = failure("info", NAME, status=3).splitlines()[1:]
    assert (
        len(choices) == 5 and "Q8_0" in choices[0] and "best" in choices[0] and "IQ2" in choices[-1]
    )
    assert "t-Q8_0.gguf" in failure("info", f"{NAME}:Q5_K_M", status=3)
    address = (
        f"https://huggingface.co/{REPOSITORY}/blob/main/Q4_1/a%20tune-Q4_1-00002-of-00002.gguf"
    )
    for name in f"{NAME}:q4_k_m", f"{NAME}@main:Q4_1", f"{NAME}/t-Q8_0.gguf", address:
        assert report("diff", name, whole)["same"]


def test_an_adapter_by_name(hub, tmp_path):
    model = checkpoint("llama")
    config, pairs = lora(model, 4)
    hub.offer(
        save(
            tmp_path / "adapter",
            config | {"base_model_name_or_path": "org/base"},
            pairs,
            adapter=True,
        )
    )
    assert f"import hf://org/base --lora {NAME}" in failure("import", NAME, "-n", status=3)
    assert report("import", model.save(tmp_path / "base"), "-o", tmp_path / "out", "--lora", NAME)[
        "adapters"
    ] == [NAME]


def test_a_wrong_name_says_what_to_do(hub, source):
    assert "HF_TOKEN" in failure("info", "hf://org/other")
    assert "no revision 'v9'" in failure("info", f"{NAME}@v9")
    hub.requests.clear()
    assert f"write {NAME}" in failure("info", REPOSITORY)
    for name in "hf://org", "hf://../x", f"{NAME}/../x", f"{NAME}@../x", f"{NAME}:", "hf://a b/c":
        assert "expected hf://ORG/NAME" in failure("info", name, status=2)
    assert not hub.requests


def test_ollamas_store(tmp_path):
    whole = tiny_model(matrix_type=Q4_1).write(tmp_path / "whole.gguf")
    digest, env = hashlib.sha256(whole.read_bytes()).hexdigest(), {"OLLAMA_MODELS": str(tmp_path)}
    (tmp_path / "blobs").mkdir()
    shutil.copy(whole, tmp_path / f"blobs/sha256-{digest}")
    layers = [{"mediaType": "application/vnd.ollama.image.model", "digest": f"sha256:{digest}"}]
    for name, place in ("tune", "library/tune/latest"), ("me/tune:4b", "me/tune/4b"):
        path = tmp_path / "manifests/registry.ollama.ai" / place
        path.parent.mkdir(parents=True)
        path.write_text(json.dumps({"layers": layers}))
        assert report("diff", f"ollama://{name}", whole, env=env)["same"]
    assert (
        "ollama list" in report("info", "ollama://tune:9b", status=4, env=env)["error"]["message"]
    )
