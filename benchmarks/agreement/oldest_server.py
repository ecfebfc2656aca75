"""Proves the list of allowed ops on the TensorFlow that TF Serving 2.12 is built from.

  python -m benchmarks oldest_server ENVIRONMENT [SAVED_MODEL...]

Makes the virtual environment ENVIRONMENT if it is not there, which needs Python 3.11. Runs an
export of each kind in it, and any further SavedModels, and compares with this TensorFlow.
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

from official_bert.process import import_tensorflow_quietly

PACKAGES = [
    "tensorflow==2.12.1",
    "tensorflow-text==2.12.1",
    "tensorflow-serving-api==2.12.1",
    "setuptools<80",
]


def main(environment: str, *further: str) -> None:
    import_tensorflow_quietly()
    from tests.export_support import models, portability

    python = Path(environment).absolute() / "bin" / "python"
    if not python.exists():
        venv.create(environment, with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *PACKAGES], check=True)
    folders = [*models.saved_models(), *map(os.path.abspath, further)]
    for folder in folders:
        if unlisted := portability.ops_in(folder) - portability.ALLOWED_OPS:
            sys.exit(f"{folder} has ops that are not on the list: {', '.join(sorted(unlisted))}")
    checks, ops = portability.HERE / "oldest_server_checks.py", ",".join(portability.ALLOWED_OPS)
    subprocess.run([python, checks, ops, *folders], check=True)
    calls = portability.compare_in_fresh_process(python, folders)
    print(f"{calls} calls to {len(folders)} SavedModels gave the same results there as here.")


if __name__ == "__main__":
    if not sys.argv[1:]:
        sys.exit(__doc__)
    main(*sys.argv[1:])
