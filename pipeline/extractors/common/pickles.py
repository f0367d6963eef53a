"""Reading the tensors of legacy checkpoints, without calling any function that the file names.

The detectors were published as plain pickles, or in the format that torch wrote before 1.6. Current
versions of torch load these only with `weights_only=False`, which can execute arbitrary code.
"""

import codecs
import pickle
import struct
from collections import OrderedDict
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

TORCH_MAGIC = 0x1950A86A20F9469CFC6C
DTYPE_BY_STORAGE_CLASS = {
    "FloatStorage": torch.float32,
    "DoubleStorage": torch.float64,
    "HalfStorage": torch.float16,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
}


class _TensorView(NamedTuple):
    """A tensor whose storage comes later in the file."""

    storage_key: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _Dtype:
    """Replaces `np.dtype`, whose pickled state could mark raw bytes as object pointers."""

    def __init__(self, code: str, *_: object) -> None:
        self.code = code
        self.byte_order = "="

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.byte_order = state[1]


class _Array:
    """Replaces a NumPy array, whose constructor could also read raw bytes as object pointers."""

    def __init__(self, *arguments: Any) -> None:
        """In protocol 5, `arguments` are those of `_build_array`. Earlier ones set the state."""
        self.arguments = arguments

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _, shape, dtype, is_fortran, content = state
        if isinstance(content, str):  # from Python 2
            content = content.encode("latin1")
        self.arguments = (content, dtype, shape, "F" if is_fortran else "C")


def _build_array(
    content: bytes, dtype: _Dtype, shape: tuple[int, ...], order: str, axes: Any = None
) -> NDArray[Any]:
    """Return a writable array. `np.frombuffer` rejects dtypes that contain objects."""
    array = np.frombuffer(content, f"{dtype.byte_order}{dtype.code}").copy()
    if order == "F":
        return array.reshape(shape, order="F")
    return array.reshape(shape).transpose(axes or range(len(shape)))


class _Placeholder(dict[Any, Any]):
    """Replaces every class or function that is not allowed, such as a scheduler."""

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, _: object) -> None:
        pass


class _RestrictedUnpickler(pickle.Unpickler):
    def __init__(self, file: BinaryIO) -> None:
        super().__init__(file, encoding="latin1")
        self.dtype_by_storage_key: dict[str, torch.dtype] = {}

    def find_class(self, module: str, name: str) -> Any:
        replacements = {
            "encode": codecs.encode,  # protocol 2 stores bytes as text
            "dtype": _Dtype,
            "_reconstruct": _Array,
            "_frombuffer": _Array,
            "OrderedDict": OrderedDict,
            "_rebuild_tensor_v2": lambda *arguments: _TensorView(*arguments[:4]),
            "_rebuild_parameter": lambda view, *_: view,
            **DTYPE_BY_STORAGE_CLASS,
        }
        return replacements.get(name, _Placeholder)

    def persistent_load(self, persistent_id: Any) -> str:
        _, dtype, storage_key, *_ = persistent_id
        self.dtype_by_storage_key[storage_key] = dtype
        return storage_key


def unwrap_state_dict(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """Return the key `model` or `state_dict` of `checkpoint`, or else `checkpoint` itself."""
    return checkpoint.get("model", checkpoint.get("state_dict", checkpoint))


def read_pickled_state_dict(file: BinaryIO) -> dict[str, Any]:
    """Read the NumPy arrays of a plain pickle, or the tensors of a legacy torch file."""
    first_object = _RestrictedUnpickler(file).load()
    if first_object != TORCH_MAGIC:
        return {
            name: _build_array(*value.arguments) if isinstance(value, _Array) else value
            for name, value in unwrap_state_dict(first_object).items()
        }
    _RestrictedUnpickler(file).load()  # the protocol version
    _RestrictedUnpickler(file).load()  # the platform's type sizes
    unpickler = _RestrictedUnpickler(file)
    checkpoint = unpickler.load()
    storages = {}
    for key in _RestrictedUnpickler(file).load():
        dtype = unpickler.dtype_by_storage_key[key]
        (element_count,) = struct.unpack("<q", file.read(8))
        byte_count = element_count * dtype.itemsize
        content = bytearray(file.read(byte_count))
        if len(content) != byte_count:
            raise EOFError("it is truncated")
        storages[key] = torch.frombuffer(content, dtype=dtype) if content else torch.empty(0)
    return {
        name: storages[view.storage_key].as_strided(view.shape, view.strides, view.offset)
        for name, view in unwrap_state_dict(checkpoint).items()
    }
