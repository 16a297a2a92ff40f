"""Runs one stored call of a Python function: `python call.py CALL VALUE`. `store/calls.py` describes the files.

The node runs a copy of this file, where gridflow may be missing. Even an old Python must get as far as saying that it
is the wrong one, so the syntax here is that of 3.6.
"""

import io
import marshal
import os
import pickle
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import IO, Any

CALL_FORMAT, VALUE_FORMAT = b"gridflow-call 1", b"gridflow-value 1"
PYTHON = f"{sys.implementation.name}-{sys.version_info[0]}.{sys.version_info[1]}"
LOADING_VARIABLE = "GRIDFLOW_LOADING_CALL"
"""Set while the call's modules are imported. One that submits calls then would do so without end."""
RAISED = "gridflow: the call failed, and its error goes to the caller"
RAISE, JOB_ERROR, PICKLING_ERROR = "raise", "job", "pickling"
"""What the caller is to make of an error: the exception itself, or one of these two with the message."""

_PLAIN = (int, float, bool, str, bytes, type(None))


def value_of_job(index: int) -> object:
    """Stands in a call's pickle for a Job."""
    raise NotImplementedError("only a _CallUnpickler knows the job")


def know_classes(classes: "dict[str, type]") -> None:
    """Stands in a call's pickle for the classes that have come by value, under their names."""
    raise NotImplementedError("only a _CallUnpickler knows the call")


def call_each(shapes: "list[tuple[int, tuple[str, ...]]]", *things: "Any") -> "list[object]":
    """Several calls as one. `things` are their functions, arguments and keywords in a row."""
    rest, values = iter(things), []
    for count, names in shapes:
        function, arguments = next(rest), [next(rest) for _ in range(count)]
        values.append(function(*arguments, **{name: next(rest) for name in names}))
    return values


def class_of_caller(name: str, script: str, pickled: bytes) -> type:
    """Stands in a value's pickle for a class that came by value, so that the caller gets its own class back."""
    raise NotImplementedError("only a ValueUnpickler knows the caller")


class ValueUnpickler(pickle.Unpickler):
    """Reads a value or an error. `find` gives the reader's own class for a name and the program that defined it."""

    def __init__(self, file: "IO[bytes]", find: "Callable[[str, str], type | None]") -> None:
        format_, _, call = file.readline().rstrip(b"\n").rpartition(b" ")
        if format_ != VALUE_FORMAT:
            raise pickle.UnpicklingError("it is stored in a format that this gridflow does not read: upgrade gridflow")
        super().__init__(file)
        self.call, self._find = call.decode(), find
        self.classes: dict[tuple[str, str], type] = {}

    def find_class(self, module: str, name: str) -> "Any":
        if name == class_of_caller.__name__:
            return self._class_of_caller
        return super().find_class(module, name)

    def _class_of_caller(self, name: str, script: str, pickled: bytes) -> type:
        found = self._find(name, script)
        self.classes[name, script] = pickle.loads(pickled) if found is None else found
        return self.classes[name, script]


class _CallUnpickler(pickle.Unpickler):
    def __init__(self, file: "IO[bytes]", call: "_Call") -> None:
        super().__init__(file)
        self._call = call

    def find_class(self, module: str, name: str) -> "Any":
        if module == "gridflow.node.call":
            own = {"value_of_job": self._call.value_of_job, "know_classes": self._call.classes.update}
            return own.get(name) or globals()[name]
        return super().find_class(module, name)


class _Parts(io.RawIOBase):
    """A call's pickles as one stream. Each part is its bytes, or the path of a file that has them."""

    def __init__(self, parts: "list[bytes | str]") -> None:
        self._parts = parts[::-1]
        self._current: io.BytesIO | io.FileIO = io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "Any") -> int:
        while True:
            count = self._current.readinto(buffer)
            if count or not self._parts:
                return count or 0
            self._current.close()
            part = self._parts.pop()
            self._current = io.BytesIO(part) if isinstance(part, bytes) else io.FileIO(part)

    def close(self) -> None:
        self._current.close()
        super().close()


class _WrongPython(Exception):
    pass


class _Call:
    def __init__(self, path: str, data: "bytes | None" = None) -> None:
        """With `data`, there need be no file."""
        self.path, self.data, self.script = path, data, ""
        self.header = VALUE_FORMAT + os.fsencode(f" {'/'.join(path.split('/')[-2:])}\n")
        self.classes: dict[str, type] = {}

    def load(self) -> "Any":
        """The function, its arguments and its keywords."""
        with open(self.path, "rb") if self.data is None else io.BytesIO(self.data) as file:
            format_, python, _, *sizes = file.readline().rstrip(b"\n").split(b"\t")
            if (format_, python.decode()) != (CALL_FORMAT, PYTHON):
                raise _WrongPython(
                    f"the call was stored by {python.decode()}, and {_here()} is {PYTHON}: "
                    "give the job an environment with the caller's version of Python"
                )
            folders, is_whole, self.script = pickle.load(file)
            plain = pickle.load(file)
            parts = [file.read(int(size)) if size else f"{self.path}.shared.{n}" for n, size in enumerate(sizes)]
        sys.path[:] = folders if is_whole else [*folders, *(one for one in sys.path if one not in folders)]
        is_small = len(parts) == 1 and isinstance(parts[0], bytes)
        with io.BufferedReader(io.BytesIO(parts[0]) if is_small else _Parts(parts)) as stream:  # type: ignore[arg-type]
            unpickler = _CallUnpickler(stream, self)
            # The pickles before the last hold its large objects, which it refers to.
            while stream.peek(1):
                last = unpickler.load()
        call, _ = last
        return (call[0], *marshal.loads(plain)) if plain else call

    def value_of_job(self, index: int) -> object:
        with open(f"{self.path}.after.{index}", "rb") as file:
            unpickler = ValueUnpickler(file, self._class_named)
            value = unpickler.load()
        self.classes.update((name, one) for (name, script), one in unpickler.classes.items() if script == self.script)
        return value

    def dump(self, thing: object, file: "IO[bytes]") -> None:
        if "cloudpickle" not in sys.modules or type(thing) in _PLAIN:
            # Its import takes as long as the rest of a short call.
            start = file.tell()
            try:
                pickle.dump(thing, file, pickle.HIGHEST_PROTOCOL)
                return
            except (pickle.PicklingError, AttributeError, TypeError):
                file.seek(start)
                file.truncate()
        import cloudpickle

        names, script = {id(one): name for name, one in self.classes.items()}, self.script

        class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
            def reducer_override(self, one: object) -> "Any":
                if id(one) in names:
                    return class_of_caller, (names[id(one)], script, cloudpickle.dumps(one))
                return NotImplemented if one is class_of_caller else super().reducer_override(one)

        Pickler(file).dump(thing)

    def dump_exception(self, error: BaseException) -> "bytes | None":
        """If its `__init__` takes other arguments than it hands on, pickle rebuilds it wrongly or not at all."""
        state = {name: value for name, value in vars(error).items() if self._copy(value)}
        for form in (error, _Bare(error, error.args, state), _Bare(error, (_text(error),), state)):
            copy = self._copy(form)
            if copy and type(copy[0]) is type(error) and _gist(copy[0]) == _gist(error):
                return copy[1]
        return None

    def _copy(self, thing: object) -> "tuple[Any, bytes] | None":
        file = io.BytesIO()
        file.write(VALUE_FORMAT + b" \n")
        try:
            self.dump(thing, file)
            file.seek(0)
            return ValueUnpickler(file, self._class_named).load(), file.getvalue()
        except Exception:
            return None

    def _class_named(self, name: str, script: str) -> "type | None":
        return self.classes.get(name) if script == self.script else None


class _Bare:
    """Pickles an exception so that it is rebuilt without its own `__init__`."""

    def __init__(self, error: BaseException, arguments: "tuple[object, ...]", state: "dict[str, object]") -> None:
        base = next(one for one in type(error).__mro__ if one.__module__ == "builtins")
        self._reduced = (base.__new__, (type(error),), {**state, "args": arguments})

    def __reduce__(self) -> "Any":
        return self._reduced


def run(path: str, value_path: str) -> int:
    """Returns the exit status. The file `value_path` exists afterwards only if the function returned."""
    call = _Call(path)
    _note_attempt(call, value_path)
    # A job that the scheduler requeues keeps its name.
    _remove(value_path, f"{value_path}.error")
    return _make(call, value_path, lambda path, thing: _store(call, value_path, path, thing))


def _note_attempt(call: _Call, value_path: str) -> None:
    with open(f"{call.path}.attempts", "a", opener=_private) as attempts:
        attempts.write(f"{os.path.basename(value_path)}\n")


def _make(call: _Call, value_path: str, store: "Callable[[str, object], None]") -> int:
    stage, pid = "load", os.getpid()
    try:
        os.environ[LOADING_VARIABLE] = "1"
        try:
            function, arguments, keywords = call.load()
        finally:
            os.environ.pop(LOADING_VARIABLE, None)
        stage = "call"
        value = function(*arguments, **keywords)
        stage = "store"
        if os.getpid() == pid:
            store(value_path, value)
    except BaseException as error:
        if os.getpid() != pid:
            raise
        kind, message = _explain(error, stage)
        trace = _trace(error)
        pickled = call.dump_exception(error) if kind == RAISE else None
        # The log has it even if the disk has no room for the rest.
        _say(trace)
        store(f"{value_path}.error", (kind, message, trace, pickled))
        _say(RAISED)
        return 1
    return 0


def _explain(error: BaseException, stage: str) -> "tuple[str, str]":
    words = f"{type(error).__name__}: {_text(error)}"
    if isinstance(error, _WrongPython):
        return JOB_ERROR, str(error)
    if stage == "load" and isinstance(error, ModuleNotFoundError):
        error.msg = f"{error.msg} for {_here()}: install it there, or keep it in a folder that the node sees"
        error.args = (error.msg,)
        return RAISE, f"the call cannot be loaded: {words}"
    if stage == "load":
        return JOB_ERROR, f"the call cannot be loaded by {_here()}: {words}"
    if stage == "store" and isinstance(error, (OSError, MemoryError)):
        return JOB_ERROR, f"the function returned, but its value cannot be stored: {words}"
    if stage == "store":
        return PICKLING_ERROR, f"the function returned, but its value cannot be pickled: {words}"
    # Raised as themselves, these two would end the caller's program, and an exit status of 0 would pass for success.
    if isinstance(error, SystemExit):
        return JOB_ERROR, f"the function called sys.exit({error.code!r}) and returned no value"
    return JOB_ERROR if isinstance(error, KeyboardInterrupt) else RAISE, f"the function raised {words}"


def _store(call: _Call, value_path: str, path: str, thing: object) -> None:
    draft = f"{value_path}.draft"
    try:
        with open(draft, "wb", opener=_private) as file:
            if os.geteuid() == 0:
                _give_to_owner_of(os.path.dirname(path), file.fileno())
            file.write(call.header)
            call.dump(thing, file)
        os.rename(draft, path)
    except BaseException:
        _remove(draft)
        raise
    # The caller has given up on the call meanwhile, and would never remove this.
    if call.data is None and not os.path.exists(call.path):
        _remove(path, f"{call.path}.attempts")


def _give_to_owner_of(folder: str, descriptor: int) -> None:
    """A pod often runs as root."""
    owner = os.stat(folder).st_uid
    if owner != os.fstat(descriptor).st_uid:
        os.fchown(descriptor, owner, -1)


def _trace(error: BaseException) -> str:
    import traceback

    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals is globals():
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames)).rstrip()


def _text(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return "<its __str__ failed>"


def _gist(error: BaseException) -> str:
    """Its text, less what a good copy need not share: the addresses of objects, and the order of a set's items."""
    import re

    return "".join(sorted(re.sub(r"0x[0-9a-f]+", "", _text(error))))


def _here() -> str:
    return f"{sys.executable} on {os.uname().nodename}"


def _say(text: str) -> None:
    """The function may have closed or replaced `sys.stderr`."""
    import contextlib

    with contextlib.suppress(Exception):
        sys.stderr.flush()
    with contextlib.suppress(OSError):
        os.write(2, f"{text}\n".encode(errors="backslashreplace"))


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _remove(*paths: str) -> None:
    for path in paths:
        if os.path.lexists(path):
            os.unlink(path)


def _begin() -> "list[str]":
    """Returns the program's arguments."""
    import faulthandler

    faulthandler.enable()
    arguments = sys.argv[1:]
    # A function that parses the command line is to find it empty.
    del sys.argv[1:]
    if isinstance(sys.stdout, io.TextIOWrapper) and hasattr(sys.stdout, "reconfigure"):
        # What a function has printed is then in its log while it runs, and after a crash.
        sys.stdout.reconfigure(line_buffering=True)
    return arguments


if __name__ == "__main__":
    sys.exit(run(*_begin()))
