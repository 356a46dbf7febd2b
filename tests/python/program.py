"""Runs npu-pack as a user would."""

import json
import os
import subprocess
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = Path(os.environ.get("NPK_PROGRAM", ROOT / "build" / "npu-pack"))


def refuse_constant(name: str) -> None:
    raise AssertionError(f"{name} is not JSON")


def check_json_files(folder: Path) -> None:
    """Whatever a test imports, each file is strict JSON and the tokenizer loads in `tokenizers`."""
    for path in folder.glob("*.json"):
        if not path.is_symlink():
            json.loads(path.read_bytes().decode(), parse_constant=refuse_constant)
    if (folder / "tokenizer.json").is_file():
        Tokenizer.from_file(str(folder / "tokenizer.json"))


def run(
    *args: object,
    status: int | None = 0,
    env: dict[str, str] | None = None,
    checks_json: bool = True,
) -> subprocess.CompletedProcess[str]:
    """Runs the program and checks its exit status, unless `status` is None."""
    done = subprocess.run(
        [PROGRAM, *map(str, args)],
        capture_output=True,
        text=True,
        errors="replace",
        env={**os.environ, **(env or {})},
        check=False,
    )
    assert status in (None, done.returncode), (
        f"status {done.returncode}, expected {status}\n{done.stdout[-2000:]}\n{done.stderr}"
    )
    if checks_json and args[:1] == ("import",) and done.returncode == 0 and "-o" in args:
        check_json_files(Path(str(args[args.index("-o") + 1])))
    return done


def report(*args: object, status: int = 0, env: dict[str, str] | None = None) -> Any:
    """The JSON object that a command prints."""
    return json.loads(run(*args, "--json", status=status, env=env).stdout)


def refusal(*args: object, status: int = 3) -> str:
    """The message with which a command fails."""
    error = report(*args, status=status)["error"]
    assert error["status"] == status
    return str(error["message"])
