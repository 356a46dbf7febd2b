"""The package as pip installs it, in fresh environments outside the checkout."""

import os
import re
import shutil
import ssl
import subprocess
import sys
from pathlib import Path

import pytest
from fastflowlm import lay_out
from hf_folder import Checkpoint, read_safetensors
from program import PROGRAM, ROOT, run
from quantised_folders import lora, save
from raw_files import tiny_model
from test_hub import NAME, hub  # noqa: F401 (a fixture)

pytestmark = pytest.mark.wheel
CALLS = Path(__file__).with_name("readme_calls.py")
COMMANDS = """
npu-pack import my-tune-Q4_K_M.gguf -o my-tune
npu-pack verify my-tune --against my-tune-Q4_K_M.gguf
npu-pack install my-tune --as my-tune
npu-pack import hf://org/tune --lora ./my-adapter --install tuned --calibrate \
    --calibration-tokens 256
npu-pack sample -o sample.gguf
npu-pack import sample.gguf -o sample
npu-pack stream sample
npu-pack verify sample --against sample.gguf
npu-pack eval sample --against sample.gguf --tokens 1,2,3,4
npu-pack chat sample -p "What is the capital of France?" -n 4
npu-pack probe -K 256 -N 1024 -o w.t2s --act a.i8
npu-pack matmul w.t2s --format t2s2 --act a.i8 -o sums.i64
"""


def pip_install(folder, requirement, **how):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    pip = sys.executable, "-m", "pip", "--python", folder / "bin/python"
    return subprocess.run([*pip, "install", "-q", "--no-compile", requirement], **how)


@pytest.fixture(scope="module")
def from_wheel(tmp_path_factory):
    (wheel,) = PROGRAM.parent.glob("npu_pack-*.whl")
    folder = tmp_path_factory.mktemp("wheel")
    pip_install(folder, wheel, check=True)
    return folder


@pytest.fixture(scope="module")
def from_git(tmp_path_factory):
    folder = tmp_path_factory.mktemp("git")
    unoptimised = os.environ | {"SKBUILD_CMAKE_BUILD_TYPE": "None"}  # which builds much sooner
    pip_install(folder, f"git+{ROOT.as_uri()}", check=True, env=unoptimised)
    return folder


def convert(folder, hub, programs, command):  # noqa: F811
    """Runs `command` beside the README's inputs, and gives the weights and sums that it wrote."""
    folder.mkdir()
    flm = lay_out(folder)
    run("import", tiny_model().write(folder / "my-tune-Q4_K_M.gguf"), "-o", folder / "packed")
    run("export", folder / "packed", "-o", folder / "base")
    hub.offer(folder / "base")
    base = Checkpoint({}, read_safetensors(folder / "base/model.safetensors"))
    save(folder / "my-adapter", *lora(base, 4), adapter=True)

    env = os.environ | flm.env | {"PATH": f"{programs}:{flm.env['PATH']}", "PYTHONPATH": ""}
    subprocess.run(command, cwd=folder, env=env | {"HF_HOME": str(folder / "hf")}, check=True)
    assert {"my-tune", "tuned"} <= flm.models().keys()
    made = [*flm.root.glob("models/*-local/model.q4nx"), *folder.glob("sample/t2s2/*.t2s")]
    made += folder / "sample/model.q4nx", folder / "sums.i64"
    assert len(made) > 10
    return {path.relative_to(folder): path.read_bytes() for path in made}


@pytest.mark.parametrize("origin", ["from_wheel", "from_git"])
def test_the_readmes_conversions_give_the_built_programs_bytes(origin, request, tmp_path):
    programs = request.getfixturevalue(origin) / "bin"
    server = request.getfixturevalue("hub")  # only now, since it takes away pip's proxy
    script = "/bin/sh", "-ec", COMMANDS
    python = programs / "python", shutil.copy(CALLS, tmp_path)
    want = convert(tmp_path / "built", server, PROGRAM.parent, script)
    for way, command in {"program": script, "module": python, "fork": (*python, "fork")}.items():
        got = convert(tmp_path / way, server, programs, command)
        assert [path for path in want if got[path] != want[path]] == [], way


def test_the_wheel_needs_only_glibc_and_zlib(from_wheel):
    (packages,) = from_wheel.glob("lib/python*/site-packages")
    assert (packages / "npupack/py.typed").exists()
    for binary in "npupack/libnpupack_python.so", "npu_pack.scripts/npu-pack":
        linked = subprocess.check_output(["ldd", packages / binary], text=True)
        found = dict(re.findall(r"lib(\S+?)\.so\S* => (\S+)", linked))
        outside = {name for name, path in found.items() if not path.startswith(str(packages))}
        assert outside <= {"c", "m", "z", "resolv", "pthread", "dl"} and len(found) > len(outside)


def test_the_wheel_checks_certificates(from_wheel, hub, tmp_path):  # noqa: F811
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost"
    subprocess.run([*make.split(), "-out", certificate, "-keyout", key], check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    server = hub.servers[0]
    server.socket = context.wrap_socket(server.socket, server_side=True)

    def ask(bundle):
        env = {"HF_ENDPOINT": f"https://localhost:{server.server_port}", "SSL_CERT_FILE": bundle}
        command = from_wheel / "bin/npu-pack", "info", NAME
        return subprocess.run(command, env=os.environ | env, capture_output=True, text=True).stderr

    assert "peer certificate" in ask("") and not hub.requests  # the system's were read, and lack it
    ask(str(certificate))
    assert hub.requests


def test_a_missing_library_is_named_with_its_command(tmp_path):
    env = os.environ | {"PKG_CONFIG_LIBDIR": str(tmp_path), "PKG_CONFIG_PATH": ""}
    done = pip_install(tmp_path / "venv", ROOT, env=env, capture_output=True, text=True)
    assert done.returncode
    assert re.search(r"(apt-get install|dnf install|pacman -S) .*json-c", done.stderr)
