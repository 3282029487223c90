"""Describe the hardware and the software that a run used."""

import platform
import re
import sys
from importlib import metadata
from pathlib import Path

import joblib
from threadpoolctl import threadpool_info


def threads() -> int:
    """Return the number of threads that BLAS uses, which every contender may use too."""
    return max(pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas")


def describe(**other_versions: str) -> str:
    """Return the processor, and the versions of the numerical packages that are imported."""
    cpuinfo = Path("/proc/cpuinfo")
    model = cpuinfo.exists() and re.search(r"model name\s*: (.*)", cpuinfo.read_text())
    versions = {
        package: metadata.version(package)
        for module, packages in metadata.packages_distributions().items()
        if module in sys.modules
        for package in packages
        if package == "numpy"
        or any(r.startswith("numpy") for r in metadata.requires(package) or ())
    } | other_versions
    return (
        f"{model[1] if model else platform.machine()}, {joblib.cpu_count()} cores, "
        f"{threads()} BLAS threads, {platform.system()}, Python {platform.python_version()}; "
        + ", ".join(f"{package} {versions[package]}" for package in sorted(versions))
        + "."
    )
