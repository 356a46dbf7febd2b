"""Turns language models into the files that AMD's XDNA NPUs run, and checks them without one."""

from ._library import library as _library_calls
from ._request import Progress
from .commands import (
    bench,
    chat,
    command,
    convert,
    diff,
    export,
    import_model,
    info,
    install,
    matmul,
    probe,
    run,
    sample,
    stream,
    tower,
    twin,
    verify,
)
from .commands import eval as eval
from .commands import list as list
from .errors import CheckError, Error, InputError, Notice, Report, ResourceError, UsageError
from .kernel import Weights, hadamard, pack, quantise
from .model import Model

__version__: str = _library_calls.npk_version().decode()

# Without `eval` and `list`, so that `import *` hides no built-in.
__all__ = [
    "CheckError",
    "Error",
    "InputError",
    "Model",
    "Notice",
    "Progress",
    "Report",
    "ResourceError",
    "UsageError",
    "Weights",
    "bench",
    "chat",
    "command",
    "convert",
    "diff",
    "export",
    "hadamard",
    "import_model",
    "info",
    "install",
    "matmul",
    "pack",
    "probe",
    "quantise",
    "run",
    "sample",
    "stream",
    "tower",
    "twin",
    "verify",
]
