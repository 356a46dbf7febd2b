"""Runs npu-pack as a user would."""

import json
import os
import subprocess
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = Path(os.environ.get("NPK_PROGRAM", ROOT / "build" / "npu-pack"))


def run(
    *args: object, status: int | None = 0, env: dict[str, str] | None = None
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
    return done


def report(*args: object, status: int = 0, env: dict[str, str] | None = None) -> Any:
    """The JSON object that a command prints."""
    return json.loads(run(*args, "--json", status=status, env=env).stdout)


def refusal(*args: object, status: int = 3) -> str:
    """The message with which a command fails."""
    error = report(*args, status=status)["error"]
    assert error["status"] == status
    return str(error["message"])
