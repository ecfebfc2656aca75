"""What the scripts share: flag groups, error reporting, and the way from flags to a run.

Importing this package does not import TensorFlow, so `--help` and flag errors answer at once.
"""

from official_bert.cli.flags import Flags, FlagSet, given
from official_bert.cli.script import run_script

__all__ = ["FlagSet", "Flags", "given", "run_script"]
