"""An exception for each of the program's exit statuses, and a warning for its notices."""

from typing import Any

Report = dict[str, Any]


class Error(Exception):
    """A failed call. `status` is the program's exit status; `report` is there if it made one."""

    status: int
    report: Report | None = None


class CheckError(Error):
    """A check ran and failed."""

    status = 1


class UsageError(Error, ValueError):
    """A wrong argument, or an existing output without `force=True`."""

    status = 2


class InputError(Error):
    """The input is damaged, incomplete, unsupported or not representable."""

    status = 3


class ResourceError(Error, OSError):
    """No such path or name; no space, permission or memory."""

    status = 4


class Notice(UserWarning):
    """What the program prints as a note. `quiet=True` leaves it to the report's `notices`."""
