"""Builds the stand-in GPU. As a script, runs a command on it:

python tests/gpu/stand_in/build.py python train.py
"""

import hashlib
import importlib.metadata
import importlib.util
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

SOURCES = Path(__file__).parent
BUILDS = SOURCES.parents[2] / "build" / "stand_in_gpu"
RELEASE = "2.22"
COMPILE = ("g++", "-std=c++17", "-DNDEBUG", "-shared", "-fPIC", "-pthread")


def obstacle():
    """Why the stand-in cannot run here, if it cannot."""
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        return "the stand-in GPU needs TensorFlow's CUDA build, which is for Linux on x86-64"
    try:
        installed = importlib.metadata.version("tensorflow")
    except importlib.metadata.PackageNotFoundError:
        return "the stand-in GPU needs the package tensorflow, which has the CUDA kernels"
    if not installed.startswith(f"{RELEASE}."):
        return f"the stand-in GPU is written for TensorFlow {RELEASE}, and this is {installed}"
    return None if shutil.which("g++") else "the stand-in GPU needs g++"


def build():
    """The library, which is compiled again only when its sources or TensorFlow have changed."""
    sources = b"".join(path.read_bytes() for path in sorted(SOURCES.glob("*.[ch]*")))
    digest = hashlib.sha256(sources + importlib.metadata.version("tensorflow").encode())
    folder = BUILDS / digest.hexdigest()[:16]
    if not folder.exists():
        BUILDS.mkdir(parents=True, exist_ok=True)
        draft = Path(tempfile.mkdtemp(dir=BUILDS))
        _compile_into(draft)
        draft.rename(folder)
    return folder / "device.so"


def _compile_into(folder):
    tensorflow = Path(importlib.util.find_spec("tensorflow").origin).parent
    runtime = folder / "libcudart.so.12"
    subprocess.run([*COMPILE, SOURCES / "cudart.cc", "-o", runtime], check=True)
    device = [
        *(SOURCES / name for name in ("device.cc", "kernels.cc", "nccl.cc")),
        *("-isystem", tensorflow / "include", "-o", folder / "device.so"),
        *("-L", tensorflow, "-l:libtensorflow_framework.so.2", "-L", folder, f"-l:{runtime.name}"),
    ]
    subprocess.run([*COMPILE, *device], check=True)
    (folder / "libnccl.so.2").symlink_to("device.so")  # its NCCL uses its streams


def variables(library, scratch):
    """The environment that gives a process two GPUs. A job's workers must share `scratch`."""
    inherited = os.environ.get("LD_LIBRARY_PATH")
    return {
        "TF_PLUGGABLE_DEVICE_LIBRARY_PATH": str(library),
        "LD_LIBRARY_PATH": os.pathsep.join(filter(None, [str(library.parent), inherited])),
        "STAND_IN_NCCL_FOLDER": str(scratch),
        "CUDA_VISIBLE_DEVICES": "",  # real GPUs would have the same names
    }


if __name__ == "__main__":
    if reason := obstacle():
        sys.exit(reason)
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(subprocess.call(sys.argv[1:], env=os.environ | variables(build(), folder)))
