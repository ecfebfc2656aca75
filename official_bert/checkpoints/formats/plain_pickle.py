"""Reads a pickle as data. Nothing that it names is imported or called.

`pickle.Unpickler` is not used even with `find_class` overridden: it still sets attributes on what
that returns, and allocates as much memory as an opcode asks for.
"""

import pickletools
from collections.abc import Callable, Mapping
from typing import IO, Any

Resolve = Callable[[Any], Any]

_LITERALS = {
    *("INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "BINFLOAT", "BINBYTES"),
    *("SHORT_BINBYTES", "BINUNICODE", "SHORT_BINUNICODE", "BINSTRING", "SHORT_BINSTRING"),
}
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}


class Forbidden(Exception):
    """The pickle holds more than data. The message says what."""


class Damaged(Exception):
    """The bytes are cut short or malformed. The message, if there is one, says how."""


def load(stream: IO[bytes], allowed: Mapping[str, Any], resolve: Resolve | None = None) -> Any:
    """The next pickle in `stream`.

    `allowed` gives our stand-in for each "module.name" that may occur, beside OrderedDict, which
    becomes a dict. `resolve` is given each persistent id.
    """
    try:
        return _interpret(stream, {"collections.OrderedDict": _ordered_dict, **allowed}, resolve)
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        raise Damaged from error


def _set_items(target: dict[Any, Any], pairs: Any) -> None:
    if not isinstance(target, dict):
        raise Damaged
    for key, value in pairs:
        # Hashing a nest of tuples can take for ever, and large numbers can be made to collide.
        if not (isinstance(key, str) or (isinstance(key, int) and key.bit_length() < 64)):
            raise Forbidden("a key that is neither text nor a number")
        target[key] = value


def _ordered_dict(pairs: list[Any] | None = None) -> dict[Any, Any]:
    """Python 2 passes the items as a list. Python 3 sets them afterwards."""
    result: dict[Any, Any] = {}
    if pairs:
        _set_items(result, pairs)
        pairs.clear()  # so that reusing one list cannot make the work quadratic
    return result


def _interpret(stream: IO[bytes], allowed: Mapping[str, Any], resolve: Resolve | None) -> Any:
    """Pickle's stack machine, with the opcodes that binary protocols use for plain data."""
    stacks: list[list[Any]] = [[]]  # each MARK opens another
    memo: dict[int, Any] = {}
    argument: Any

    def pop(count: int) -> list[Any]:
        return [stacks[-1].pop() for _ in range(count)][::-1]

    for instruction, argument, _ in pickletools.genops(stream):
        stack, opcode = stacks[-1], instruction.name
        match opcode:
            case _ if opcode in _LITERALS:
                stack.append(argument)
            case _ if opcode in _CONSTANTS:
                stack.append(_CONSTANTS[opcode])
            case "PROTO" | "FRAME" | "STOP":
                pass
            case "BINPUT" | "LONG_BINPUT":
                memo[argument] = stack[-1]
            case "MEMOIZE":
                memo[len(memo)] = stack[-1]
            case "BINGET" | "LONG_BINGET":
                stack.append(memo[argument])
            case "MARK":
                stacks.append([])
            case "EMPTY_LIST":
                stack.append([])
            case "EMPTY_DICT":
                stack.append({})
            case "TUPLE" | "TUPLE1" | "TUPLE2" | "TUPLE3":
                items = stacks.pop() if opcode == "TUPLE" else pop(int(opcode[-1]))
                stacks[-1].append(tuple(items))
            case "APPEND" | "APPENDS":
                items = pop(1) if opcode == "APPEND" else stacks.pop()
                stacks[-1][-1].extend(items)
            case "SETITEM" | "SETITEMS":
                items = pop(2) if opcode == "SETITEM" else stacks.pop()
                _set_items(stacks[-1][-1], zip(items[::2], items[1::2], strict=True))
            case "GLOBAL" | "STACK_GLOBAL":
                name = argument.replace(" ", ".") if opcode == "GLOBAL" else ".".join(pop(2))
                if name not in allowed:
                    raise Forbidden(f"the Python name {name[:100]!r}")
                stack.append(allowed[name])
            case "REDUCE":  # only stand-ins are callable
                function, arguments = pop(2)
                stack.append(function(*arguments))
            case "BUILD":  # an object's attributes, such as a state dict's `_metadata`
                stack.pop()
            case "BINPERSID" if resolve:
                stack.append(resolve(stack.pop()))
            case _:
                raise Forbidden(f"the pickle instruction {opcode}")
    return stacks[-1].pop()
