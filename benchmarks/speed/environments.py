"""Each peer's own virtual environment, made on first use."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

_ONNX, _TENSORFLOW = "onnxruntime", "tensorflow"
if shutil.which("nvidia-smi"):
    _ONNX, _TENSORFLOW = "onnxruntime-gpu[cuda,cudnn]", "tensorflow[and-cuda]"
_PACKAGES = {
    "pytorch": f"torch==2.13.0 transformers sentence-transformers scipy"
    f" onnx {_ONNX} sympy openvino",
    "keras-hub": f"keras-hub==0.32.* keras==3.15.* {_TENSORFLOW}==2.22.0"
    " safetensors huggingface_hub",
    "2018": "bert-tensorflow==1.0.1 tensorflow==1.15.5 protobuf<3.21",
}


class Unavailable(Exception):
    """A peer cannot be installed here."""


def python_of(peer: str, folder: Path) -> str:
    """The 2018 code needs Python 3.7: `python3.7`, or what the variable PYTHON_2018 names."""
    if peer == "ours":
        return sys.executable
    python, ready = folder / peer / "bin" / "python", folder / peer / "installed"
    if not ready.exists():
        base = os.environ.get("PYTHON_2018", "python3.7") if peer == "2018" else sys.executable
        try:
            subprocess.run([base, "-m", "venv", folder / peer], check=True)
            subprocess.run(
                [python, "-m", "pip", "install", "-q", *_PACKAGES[peer].split()], check=True
            )
            # OpenVINO works without the package through which it would report its use.
            subprocess.run([python, "-m", "pip", "uninstall", "-qy", "openvino-telemetry"])
        except (OSError, subprocess.CalledProcessError) as error:
            raise Unavailable(f"the {peer} environment could not be made: {error}") from error
        ready.touch()
    return str(python)
