"""Runs one benchmark: `python -m benchmarks NAME [ARGUMENTS]`. With no name, it lists them all."""

import ast
import runpy
import sys
from pathlib import Path

HERE = Path(__file__).parent
GROUPS = {
    "scores": "How good the models are",
    "agreement": "Whether they agree with other libraries, and exports with their models",
    "costs": "Time and memory",
    "peers": "Other libraries' runs, for a Python that has those libraries",
}


def benchmarks() -> dict[str, Path]:
    """Those that can be run, by name. Nothing is imported, so a peer's Python can run this."""
    paths = [path for group in GROUPS for path in sorted((HERE / group).glob("*.py"))]
    found = {path.stem: path for path in paths if "__main__" in path.read_text()}
    return found | {"speed": HERE / "speed" / "__main__.py"}


def about(path: Path) -> str:
    return ast.get_docstring(ast.parse(path.read_text())) or ""


def listing() -> str:
    lines, every = [__doc__ or ""], benchmarks()
    for group, title in GROUPS.items():
        lines += ["", f"{title}:"]
        for name, path in every.items():
            if path.parent.name.replace("speed", "costs") == group:
                own = about(path).splitlines()
                lines += [f"  {name}", *(f"      {line}".rstrip() for line in own)]
    return "\n".join(lines)


if __name__ == "__main__":
    if not (path := benchmarks().get("".join(sys.argv[1:2]))):
        sys.exit(listing())
    del sys.argv[1]
    if sys.argv[1:] == ["--help"] and "argparse" not in path.read_text():
        sys.exit(about(path))
    module = ".".join(path.relative_to(HERE.parent).with_suffix("").parts)
    runpy.run_module(module, run_name="__main__", alter_sys=True)
