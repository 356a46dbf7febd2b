"""Fixtures for tests that run the program and judge it with other people's libraries."""

from pathlib import Path

import pytest
from program import ROOT


@pytest.fixture(scope="session")
def vectors() -> Path:
    """The reference files beside the checkout; tests that need them skip elsewhere."""
    path = ROOT.parent / "shared" / "vectors"
    if not path.is_dir():
        pytest.skip("the reference vectors are not beside the checkout")
    return path
