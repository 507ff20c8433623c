"""torch's format from before 2020, in which VinVL and OSCAR were released. torch loads it only by running its code.

It is five pickles (three of header, the saved object, the order of its storages), and then each storage's length and
bytes. Here the pickles can build nothing but dictionaries and descriptions of tensors.
"""

import pickle
from collections import OrderedDict
from typing import Any, BinaryIO, NamedTuple

import torch

MAGIC = pickle.dumps(0x1950A86A20F9469CFC6C, 2)
_DTYPES = {
    "Float": torch.float32,
    "Half": torch.float16,
    "BFloat16": torch.bfloat16,
    "Double": torch.float64,
    "Long": torch.int64,
    "Int": torch.int32,
    "Byte": torch.uint8,
    "Bool": torch.bool,
}


class _View(NamedTuple):
    key: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: BinaryIO, dtypes: dict[str, torch.dtype]) -> None:
        super().__init__(file, encoding="utf-8")
        self.dtypes = dtypes

    def find_class(self, module: str, name: str) -> Any:
        allowed = {
            "collections.OrderedDict": OrderedDict,
            "torch._utils._rebuild_tensor_v2": lambda key, offset, shape, strides, *_: _View(
                key, offset, shape, strides
            ),
            "torch._utils._rebuild_parameter": lambda view, *_: view,
        } | {f"torch.{kind}Storage": dtype for kind, dtype in _DTYPES.items()}
        if (found := allowed.get(f"{module}.{name}")) is None:
            raise pickle.UnpicklingError(f"{module}.{name} is not allowed")
        return found

    def persistent_load(self, storage: Any) -> str:
        _, dtype, key, *_ = storage
        self.dtypes[key] = dtype
        return key


def read_old_checkpoint(file: BinaryIO, size: int) -> Any:
    dtypes: dict[str, torch.dtype] = {}
    *_, saved, keys = [_Unpickler(file, dtypes).load() for _ in range(5)]
    storages = {}
    for key in keys:
        count = int.from_bytes(file.read(8), "little")
        if file.tell() + (length := count * dtypes[key].itemsize) > size:
            raise EOFError("it ends too soon")
        content = torch.empty(length, dtype=torch.uint8)
        file.readinto(content.numpy())  # type: ignore[attr-defined]
        storages[key] = content.view(dtypes[key])

    def filled(value: Any) -> Any:
        if isinstance(value, _View):
            return storages[value.key].as_strided(value.shape, value.strides, value.offset)
        return {name: filled(each) for name, each in value.items()} if isinstance(value, dict) else value

    return filled(saved)
