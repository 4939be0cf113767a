"""Finding the workloads and overlays that come with Upslope."""

from pathlib import Path
from typing import Literal


def shipped(folder: Literal["workloads", "configs"]) -> Path:
    """They lie beside the package in a wheel, and at the top of a checkout."""
    packages = Path(__file__).parent.parent
    return packages / "upslope_data" / folder if (packages / "upslope_data").is_dir() else packages.parent / folder
