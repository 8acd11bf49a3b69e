"""Prints a table of the GPU and the software, and fails if kernels cannot run on a GPU here."""

import os
import platform
import subprocess
import sys
from importlib import metadata

_PACKAGES = "numpy", "cuda-bindings", "pytest", "torch", "triton", "nvidia-cuda-nvcc-cu12"


def output_of(*command: str) -> str:
    try:
        done = subprocess.run(command, capture_output=True, text=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return "unknown"
    return done.stdout.partition("\n")[0]


def version_of(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"


def main() -> None:
    print("| What | Found |\n|---|---|")
    print(f"| Commit | {output_of('git', 'describe', '--always', '--dirty')} |")
    print(f"| Host | {platform.platform()}, {os.cpu_count()} cores |")
    print(f"| Python | {platform.python_version()} |")
    for package in _PACKAGES:
        print(f"| {package} | {version_of(package)} |")
    try:
        from playground.backends.nvidia.driver import device
    except ImportError as error:
        sys.exit(f"The compiler cannot be imported: {error}. `make test` installs what it needs.")
    if problem := device.problem():
        sys.exit(f"The report needs a GPU, but {problem}.")
    gpu = device.current()
    driver = output_of("nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader")
    print(f"| GPU | {gpu.name}, {gpu.chip.name}, {gpu.processors} SMs |")
    print(f"| Driver | {driver}, for CUDA {gpu.cuda_version} |")


if __name__ == "__main__":
    main()
