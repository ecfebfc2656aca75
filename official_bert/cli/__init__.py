"""Makes a script's `main`: flags to settings, and errors to a message and an exit status."""

import contextlib
import os
import pkgutil
import sys
from collections.abc import Callable, Sequence

from official_bert.cli.flags import parse
from official_bert.errors import Interrupted, explain
from official_bert.process import import_tensorflow_quietly
from official_bert.progress import console, printable
from official_bert.settings import ModelSettings, Settings

_HELP_FLAGS = {"-h", "-help", "--help", "--helpshort", "--helpfull"}


def script(
    description: str | None,
    settings_type: type[Settings],
    command: str = "official_bert.commands:run_task",
) -> Callable[..., int]:
    """`command` names the function that takes the settings. It is imported once they are valid."""

    def main(arguments: Sequence[str] | None = None) -> int:
        arguments = sys.argv[1:] if arguments is None else arguments
        if _HELP_FLAGS.intersection(arguments):
            with contextlib.suppress(BrokenPipeError):
                text = f"{(description or '').strip()}\n{settings_type.help()}"
                print(printable(text, sys.stdout), flush=True)
            return 0
        if {"--version", "-version"}.intersection(arguments):
            print(f"official_bert {pkgutil.resolve_name('official_bert:__version__')}")
            return 0
        settings = Settings()
        try:
            settings = parse(settings_type, arguments)
            with console():
                if isinstance(settings, ModelSettings):
                    import_tensorflow_quietly()
                pkgutil.resolve_name(command)(settings)
        except KeyboardInterrupt:
            print("Interrupted.", file=sys.stderr)
            return 130
        except Exception as error:
            message = explain(error, settings.given("overwrite_output_dir"))
            if isinstance(error, Interrupted):
                print(printable(str(message), sys.stderr), file=sys.stderr)
                return 128 + error.signal_number
            if message is None or os.environ.get("OFFICIAL_BERT_TRACEBACK"):
                raise
            print(printable(f"Error: {message}", sys.stderr), file=sys.stderr)
            return 1
        return 0

    return main
