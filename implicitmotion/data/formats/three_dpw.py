"""3DPW's sequence files: Python 2 pickles, read without calling anything that they name.

Every class that such a file may mention is replaced by an inert record, and the arrays that we need are
rebuilt from those records' bytes. Any other name is refused.
"""

import io
import pickle
import pickletools
import re
from pathlib import Path
from typing import Any

import numpy as np

from implicitmotion.data.bodies import SMPL
from implicitmotion.data.formats.limits import MotionFileError, check_size
from implicitmotion.data.motion import Motion

_FPS = 30.0
_MAX_OPERATIONS = 1_000_000
_MAX_TUPLES = 10_000  # which bounds their nesting
_ARRAY_LIBRARIES = re.compile(r"(chumpy|scipy\.sparse)(\.\w+)*")
_HARMLESS = re.compile(
    r"numpy(\._?core\.\w+)?\.(_reconstruct|_frombuffer|ndarray|matrix|dtype|scalar)"
    r"|(copy_reg|copyreg)\._reconstructor|_codecs\.encode"
    r"|(__builtin__|builtins)\.(object|set|frozenset|bytes|bytearray|slice|complex)"
)


class _Record:
    """Keeps the arguments and the state that a pickle meant for a real object."""

    arguments: tuple[Any, ...] = ()
    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _InertUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        if (module, name) == ("collections", "OrderedDict"):
            return dict
        if _ARRAY_LIBRARIES.fullmatch(module) or _HARMLESS.fullmatch(f"{module}.{name}"):
            return _Record
        raise pickle.UnpicklingError(f"it asks for {module}.{name}, which could run code")


def read_3dpw(path: Path) -> list[Motion]:
    """Each person's 24 SMPL joints, in metres at 30 Hz."""
    content = path.read_bytes()
    try:
        _check_operations(content)
        sequence = _InertUnpickler(io.BytesIO(content), encoding="latin1").load()
    except Exception as error:  # pickle documents no closed set of errors for damaged input
        raise MotionFileError(path, f"it is not a whole pickle of plain arrays: {error!s:.160}.") from error
    if not isinstance(sequence, dict) or not sequence.get("jointPositions"):
        raise MotionFileError(path, "expected a 3DPW sequence, with the key 'jointPositions'.")
    try:
        records = sequence["jointPositions"]
        people, frames = [], 0
        for record in records if isinstance(records, list | tuple) else [records]:
            array = _rebuild(record)
            if array.shape[1:] not in ((72,), (24, 3)) or not len(array):
                raise ValueError(f"found shape {array.shape}")
            frames += len(array)
            people.append(array)
    except (ValueError, TypeError, AttributeError, IndexError, OverflowError) as error:
        cause = f"expected one (frames, 72) array a person in 'jointPositions' ({error!s:.80})."
        raise MotionFileError(path, cause) from error
    check_size(path, frames, len(SMPL))
    return [Motion(array.reshape(-1, 24, 3).astype(np.float32), _FPS, SMPL, "m") for array in people]


def _check_operations(content: bytes) -> None:
    """Walk the pickle without running it, so that no length or index that it claims is ever allocated."""
    tuples = 0
    for count, (operation, argument, _) in enumerate(pickletools.genops(content)):
        tuples += operation.name.startswith("TUPLE")
        index = argument if operation.name.endswith("PUT") and argument else 0
        if max(count, index) > _MAX_OPERATIONS or tuples > _MAX_TUPLES:
            raise pickle.UnpicklingError("it is over the limit on the number of objects")


def _rebuild(record: _Record) -> np.ndarray:
    if record.state is None:  # protocol 5
        data, dtype, shape, order = record.arguments[:4]
    else:
        _, shape, dtype, fortran, data = record.state
        order = "F" if fortran else "C"
    if isinstance(data, _Record):  # Python 3 spells bytes as encoded text in protocol 2
        data = data.arguments[0]
    kind, byte_order = dtype.arguments[0], dtype.state[1]
    if kind not in ("f4", "f8") or byte_order not in ("<", ">"):
        raise ValueError("found no floating-point numbers")
    buffer = data.encode("latin1") if isinstance(data, str) else data
    return np.frombuffer(buffer, byte_order + kind).reshape(shape, order=order)
