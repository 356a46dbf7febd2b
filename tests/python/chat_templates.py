"""Renders a chat template twice: with our engine, and with Jinja2 as transformers sets it up."""

import functools
import json
import os
import subprocess
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path
from typing import Any, NoReturn

from jinja2 import Template, nodes
from jinja2.ext import Extension
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment
from program import PROGRAM

DRIVER = PROGRAM.parent / "tests" / "template" / "render_template"
HOURS_TO_NOON = 12 - datetime.now(UTC).hour  # in this zone the date holds while the tests run
ENVIRONMENT = os.environ | {"TZ": f"NOON{-HOURS_TO_NOON:+}"}


@dataclass(frozen=True)
class Outcome:
    kind: str  # "text", "raised" by the template, or "refused"
    text: str  # the prompt, or the reason


class RaisedError(Exception):
    pass


class Generation(Extension):
    """transformers notes where this block lies, and renders it as the body of a call."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return nodes.CallBlock(self.call_method("_body"), [], [], body, lineno=line)

    def _body(self, caller: Any) -> Any:
        return caller()


def raise_exception(message: object) -> NoReturn:
    raise RaisedError(message)


def strftime_now(pattern: str) -> str:
    return datetime.now(timezone(timedelta(hours=HOURS_TO_NOON))).strftime(pattern)


def tojson(
    value: object,
    ensure_ascii: bool = False,
    indent: Any = None,
    separators: Any = None,
    sort_keys: bool = False,
) -> str:
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


@functools.cache
def compiled(source: str) -> Template:
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[Generation, "jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = tojson
    environment.globals.update(raise_exception=raise_exception, strftime_now=strftime_now)
    return environment.from_string(source)


def theirs(source: str, variables: dict[str, Any]) -> Outcome:
    try:
        return Outcome("text", compiled(source).render(variables))
    except RaisedError as error:
        return Outcome("raised", str(error))
    except Exception as error:
        return Outcome("refused", repr(error))


def ours(source: str | bytes, variables: dict[str, Any], folder: Path) -> Outcome:
    paths = folder / "chat.jinja", folder / "variables.json"
    paths[0].write_bytes(source if isinstance(source, bytes) else source.encode())
    paths[1].write_text(json.dumps(variables))
    done = subprocess.run(
        [DRIVER, *paths], capture_output=True, env=ENVIRONMENT, check=False, timeout=120
    )
    assert done.returncode in (0, 3, 4), (done.returncode, done.stderr[-3000:])
    if done.returncode == 0:
        return Outcome("text", done.stdout.decode())
    assert not done.stdout
    reason = done.stderr.decode()
    if done.returncode == 4:
        return Outcome("raised", reason.split(": ", 2)[2])
    return Outcome("refused", reason)
