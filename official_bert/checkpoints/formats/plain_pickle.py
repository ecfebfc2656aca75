"""Reads a pickle as data. Nothing that it names is imported or called.

`pickle.Unpickler` is not used even with `find_class` overridden: it still sets attributes on what
that returns, and allocates as much memory as an opcode asks for.
"""

import pickletools
from collections.abc import Callable, Mapping
from typing import IO, Any

_LITERALS = {
    *("INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "BINFLOAT", "BINBYTES"),
    *("SHORT_BINBYTES", "BINUNICODE", "SHORT_BINUNICODE", "BINSTRING", "SHORT_BINSTRING"),
}
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}


class Forbidden(Exception):
    """The pickle holds more than data. The message says what."""


class Damaged(Exception):
    """The bytes are cut short or malformed. The message, if there is one, says how."""


def load(
    stream: IO[bytes], allowed: Mapping[str, Any], resolve: Callable[[Any], Any] | None = None
) -> Any:
    """The next pickle in `stream`.

    `allowed` gives our stand-in for each "module.name" that may occur, beside OrderedDict, which
    becomes a dict. `resolve` is given each persistent id.
    """
    machine = _Machine({"collections.OrderedDict": _ordered_dict, **allowed}, resolve)
    try:
        for opcode, argument, _ in pickletools.genops(stream):
            machine.step(opcode.name, argument)
        return machine.stack.pop()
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


class _Machine:
    """Pickle's stack machine, with the opcodes that binary protocols use for plain data."""

    def __init__(self, allowed: Mapping[str, Any], resolve: Callable[[Any], Any] | None) -> None:
        self.stack: list[Any] = []
        self._outer_stacks: list[list[Any]] = []
        self._memo: dict[int, Any] = {}
        self._allowed, self._resolve = allowed, resolve

    def step(self, opcode: str, argument: Any) -> None:
        stack = self.stack
        match opcode:
            case _ if opcode in _LITERALS:
                stack.append(argument)
            case _ if opcode in _CONSTANTS:
                stack.append(_CONSTANTS[opcode])
            case "PROTO" | "FRAME" | "STOP":
                pass
            case "BINPUT" | "LONG_BINPUT":
                self._memo[argument] = stack[-1]
            case "MEMOIZE":
                self._memo[len(self._memo)] = stack[-1]
            case "BINGET" | "LONG_BINGET":
                stack.append(self._memo[argument])
            case "MARK":
                self._outer_stacks.append(stack)
                self.stack = []
            case "EMPTY_LIST":
                stack.append([])
            case "EMPTY_DICT":
                stack.append({})
            case "TUPLE":
                items = self._pop_to_mark()
                self.stack.append(tuple(items))
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(tuple(self._pop(int(opcode[-1]))))
            case "APPEND" | "APPENDS":
                items = self._pop(1) if opcode == "APPEND" else self._pop_to_mark()
                self.stack[-1].extend(items)
            case "SETITEM" | "SETITEMS":
                items = self._pop(2) if opcode == "SETITEM" else self._pop_to_mark()
                _set_items(self.stack[-1], zip(items[::2], items[1::2], strict=True))
            case "GLOBAL":
                stack.append(self._stand_in(argument.replace(" ", ".")))
            case "STACK_GLOBAL":
                stack.append(self._stand_in(".".join(self._pop(2))))
            case "REDUCE":  # only stand-ins are callable
                function, arguments = self._pop(2)
                stack.append(function(*arguments))
            case "BUILD":  # an object's attributes, such as a state dict's `_metadata`
                stack.pop()
            case "BINPERSID" if self._resolve:
                stack.append(self._resolve(stack.pop()))
            case _:
                raise Forbidden(f"the pickle instruction {opcode}")

    def _pop(self, count: int) -> list[Any]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def _pop_to_mark(self) -> list[Any]:
        items, self.stack = self.stack, self._outer_stacks.pop()
        return items

    def _stand_in(self, name: str) -> Any:
        if name not in self._allowed:
            raise Forbidden(f"the Python name {name[:100]!r}")
        return self._allowed[name]
