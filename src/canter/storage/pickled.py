"""Reading a pickle as plain data. No name in it is looked up, and nothing is called.

Python's own unpickler is not used even with a list of allowed names: a few bytes can make it
allocate gigabytes, or hash a tuple for hours.
"""

import dataclasses
import pickletools
from typing import Any, BinaryIO

from canter.storage.limits import TooLargeError

MAX_OPERATIONS = 500_000
_LITERALS = {
    *("BININT", "BININT1", "BININT2", "LONG1", "BINFLOAT"),
    *("SHORT_BINUNICODE", "BINUNICODE", "BINUNICODE8", "SHORT_BINSTRING", "BINSTRING"),
    *("SHORT_BINBYTES", "BINBYTES", "BINBYTES8"),
}
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}


@dataclasses.dataclass(eq=False)
class Record:
    """A class or a function by its name or, with `arguments`, a call of one that was not made."""

    path: str
    arguments: tuple[Any, ...] = dataclasses.field(default=(), repr=False)
    state: Any = dataclasses.field(default=None, repr=False)

    @property
    def name(self) -> str:
        return self.path.rpartition(".")[2]


def read_pickle(file: BinaryIO) -> Any:
    """The next pickle, of protocol 2 or later. Sets become lists, and parts may be shared."""
    machine = _Machine()
    for count, (operation, argument, _) in enumerate(pickletools.genops(file)):
        if count >= MAX_OPERATIONS:
            raise TooLargeError(f"it has a pickle of more than {MAX_OPERATIONS:,} operations")
        machine.run(operation.name, argument)
    return machine.stack.pop()


class _Machine:
    def __init__(self) -> None:
        self.stack: list[Any] = []
        self._marked: list[list[Any]] = []
        self._memo: dict[int, Any] = {}

    def run(self, operation: str, argument: Any) -> None:
        match operation:
            case "MEMOIZE":
                self._memo[len(self._memo)] = self.stack[-1]
            case "BINPUT" | "LONG_BINPUT":
                self._memo[argument] = self.stack[-1]
            case "MARK":
                self._marked.append(self.stack)
                self.stack = []
            case "APPEND" | "APPENDS" | "ADDITEMS":
                items = self._take(1) if operation == "APPEND" else self._take_marked()
                if not isinstance(self.stack[-1], Record):  # Such as a deque, which nothing reads.
                    self.stack[-1].extend(items)
            case "SETITEM" | "SETITEMS":
                items = self._take(2) if operation == "SETITEM" else self._take_marked()
                if not isinstance(self.stack[-1], Record):
                    self.stack[-1].update(zip(map(_key, items[::2]), items[1::2], strict=True))
            case "BUILD":
                state = self.stack.pop()
                if isinstance(self.stack[-1], Record):
                    self.stack[-1].state = state
            case "POP":
                self.stack.pop()
            case "POP_MARK":
                self._take_marked()
            case "PROTO" | "FRAME" | "STOP" | "READONLY_BUFFER" | "BINPERSID":
                pass  # A persistent id, by which torch refers to a storage, stays as it is.
            case _:
                value = self._value(operation, argument)
                self.stack.append(value)

    def _value(self, operation: str, argument: Any) -> Any:
        match operation:
            case _ if operation in _LITERALS:
                return argument
            case _ if operation in _CONSTANTS:
                return _CONSTANTS[operation]
            case "BYTEARRAY8":
                return bytes(argument)
            case "BINGET" | "LONG_BINGET":
                return self._memo[argument]
            case "EMPTY_LIST" | "EMPTY_SET":
                return []
            case "EMPTY_DICT":
                return {}
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                return tuple(self._take(int(operation[-1])))
            case "TUPLE" | "FROZENSET":
                return tuple(self._take_marked())
            case "GLOBAL":
                return _named(*argument.split(" "))
            case "STACK_GLOBAL":
                return _named(*self._take(2))
            case "REDUCE" | "NEWOBJ" | "NEWOBJ_EX":
                return _called(*self._take(3 if operation == "NEWOBJ_EX" else 2)[:2])
        raise ValueError(f"it has a pickle with the operation {operation}, which SB3 never writes")

    def _take(self, count: int) -> list[Any]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def _take_marked(self) -> list[Any]:
        items, self.stack = self.stack, self._marked.pop()
        return items


def _named(module: Any, name: Any) -> Record:
    if not all(isinstance(part, str) and len(part) <= 200 for part in (module, name)):
        raise ValueError("it has a pickle that names something in other than a few words")
    return Record(f"{module}.{name}")


def _called(function: Record, arguments: Any) -> Any:
    if not isinstance(arguments, tuple):
        raise ValueError("it has a pickle with a call that has no arguments")
    if function.path == "collections.OrderedDict" and not arguments:
        return {}
    return Record(function.path, arguments)


def _key(value: Any) -> Any:
    """Others could take long to hash, or be chosen to collide, and so stay apart unread."""
    plain = isinstance(value, str | None) or (isinstance(value, int) and abs(value) < 2**60)
    return value if plain else Record(f"a key of type {type(value).__name__}")
