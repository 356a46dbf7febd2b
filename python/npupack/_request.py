"""From a call's arguments to the words of a command line, and from its events back to Python."""

import ctypes as c
import os
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import contextmanager
from numbers import Integral, Real
from typing import Any

from ._library import Listener, Request
from .errors import Notice, UsageError

Path = str | os.PathLike[str]
Flag = Path | float | Iterable[Path] | Iterable[int] | None
Progress = Callable[[str, int, int], object]
"""Gets the stage, and the bytes done and in all. An exception from it cancels the call."""


def encode(text: Path | bytes) -> bytes:
    encoded = os.fsencode(text)
    if b"\0" in encoded:
        raise UsageError(f"{text!r} holds a NUL character")
    return encoded


def _values(value: Any) -> list[bytes]:
    if isinstance(value, Real):
        return [str(value).encode()]
    if isinstance(value, str | bytes) or not isinstance(value, Iterable):
        return [encode(value)]
    items = list(value)
    if items and all(isinstance(item, Integral) for item in items):
        return [b",".join(b"%d" % item for item in items)]
    return [encode(item) for item in items]


def _words(keyword: str, value: Flag) -> list[bytes]:
    name = encode(keyword.removesuffix("_").replace("_", "-").replace("q2-0", "q2_0"))
    flag, joint = (b"-" + name, b"") if len(name) == 1 else (b"--" + name, b"=")
    if value is None or isinstance(value, bool):
        return [flag] if value else []
    return [flag + joint + text for text in _values(value)]


def _listen(progress: Progress | None) -> Generator[bool, Any, None]:
    """Is sent each event. After an exception it answers False, and raises that when next resumed.

    ctypes drops an exception that leaves a callback, and Ctrl-C is raised as a function is entered,
    before any `try` of its own. A generator resumes inside its `try`, and so loses none.
    """
    try:
        pointer = yield True
        while pointer:
            event = pointer.contents
            if event.notice:
                warnings.warn_explicit(event.notice.decode(errors="replace"), Notice, "npu-pack", 0)
            elif progress is not None:
                progress(event.stage.decode(), event.done, event.total)
            pointer = yield True
    except GeneratorExit:
        return
    except BaseException:
        yield False
        raise


def _list(words: list[bytes]) -> c.Array[c.c_char_p]:
    return (c.c_char_p * (len(words) + 1))(*words)


@contextmanager
def request(
    operands: Iterable[Path], flags: Mapping[str, Flag], progress: Progress | None
) -> Iterator[Request]:
    """For one call. On leaving, raises what a callback or a signal handler raised during it."""
    words = [word for keyword, value in flags.items() for word in _words(keyword, value)]
    listener = _listen(progress)
    next(listener)
    yield Request(_list([b"--", *map(encode, operands)]), _list(words), Listener(listener.send))
    next(listener, None)
