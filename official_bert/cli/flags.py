"""A settings class as absl flags. Each script has its own set, so no flag is global."""

import dataclasses
import re
from collections.abc import Sequence

from absl import flags

from official_bert.errors import BertError
from official_bert.settings import Settings, kind_of, located, unknown_setting

_DEFINE = {
    bool: flags.DEFINE_boolean,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    str: flags.DEFINE_string,
}
# absl gave these to every 2018 script, so old commands may carry them.
_IGNORED = {
    **dict.fromkeys(("logtostderr", "alsologtostderr", "showprefixforinfo"), bool),
    **dict.fromkeys(("verbosity", "v", "stderrthreshold", "log_dir"), str),
}


def parse(settings_type: type[Settings], arguments: Sequence[str]) -> Settings:
    fields, values = settings_type.fields(), flags.FlagValues()
    for name, kind in (_IGNORED | {n: kind_of(field) for n, field in fields.items()}).items():
        if name in fields and fields[name].name != name:
            flags.DEFINE_alias(name, fields[name].name, flag_values=values)
        else:
            _DEFINE[kind](name, None, name, flag_values=values)  # type: ignore[operator]
    arguments = [  # absl reads flag files itself
        located(argument)
        if before in ("-flagfile", "--flagfile")
        else re.sub(r"(?<=-flagfile=).+", lambda path: located(path[0]), argument)
        for before, argument in zip(["", *arguments], arguments, strict=False)
    ]
    try:
        # With --runner, the flags that the script does not know are Apache Beam's.
        unknown = values(["script", *arguments], known_only=True)[1:] if "runner" in fields else []
        for_beam = tuple(unknown) if unknown and values["runner"].value else ()
        stray = [] if for_beam else values(["script", *arguments])[1:]
    except flags.UnrecognizedFlagError as error:
        raise unknown_setting(error.flagname, fields, "flag") from None
    except flags.Error as error:
        raise BertError(f"{str(error).splitlines()[0]}. See --help.") from None
    if stray:
        raise BertError(_stray_word(stray[0], arguments, values))
    settings = settings_type.of({field.name: values[field.name].value for field in fields.values()})
    if for_beam:
        settings = dataclasses.replace(settings, beam_options=for_beam)  # type: ignore[call-arg]
    settings.check()
    return settings


def _stray_word(word: str, arguments: Sequence[str], values: flags.FlagValues) -> str:
    for before, argument in zip(arguments, arguments[1:], strict=False):
        name = before.lstrip("-")
        if argument == word and name in values and values[name].boolean:
            return f"'--{name} {word}' would be read as true. Write --{name}={word}."
    return f"Stray word {word!r}. Write flags as --name=value, and put globs in quotes."
