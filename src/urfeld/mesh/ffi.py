"""Python functions as targets of XLA's foreign function interface (FFI), on the CPU.

The structures are the leading fields of those in jaxlib's include/xla/ffi/api/c_api.h, to which XLA only appends.
tests/test_programs.py holds them to the installed header.
"""

import atexit
import ctypes
import traceback
import warnings
from collections.abc import Callable
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int, c_int64, c_size_t, c_void_p
from typing import Any

import jax
import numba
import numpy as np
from numba.core import cgutils
from numba.extending import intrinsic

Target = Callable[[bytes, list[np.ndarray], list[np.ndarray]], None]
"""Takes the call's only attribute, a string; then its outputs, and its read-only inputs."""

_VERSION = 0, 3  # a header that has all that is used here. XLA refuses one later than its own.
_METADATA_EXTENSION, _INTERNAL_ERROR = 1, 13
_DTYPES = {code: np.dtype(name) for code, name in {4: "i4", 5: "i8", 11: "f4", 12: "f8", 15: "c8", 18: "c16"}.items()}
_UNANSWERED = 1  # neither an error's address, nor the null of success
_Memory = ctypes.c_char * 2**60  # any buffer: NumPy takes only what the shape needs


def _structure(**fields: Any) -> Any:
    return type("Structure", (ctypes.Structure,), {"_fields_": list(fields.items())})


_HEAD = {"size": c_size_t, "extension": c_void_p}
_Version = _structure(**_HEAD, major=c_int, minor=c_int)
_Metadata = _structure(size=c_size_t, version=_Version, traits=ctypes.c_uint32)
_Extension = _structure(size=c_size_t, type=c_int, next=c_void_p, metadata=POINTER(_Metadata))
_Error = _structure(**_HEAD, message=c_char_p, code=c_int)
_Api = _structure(**_HEAD, version=_Version, internal=c_void_p, create_error=CFUNCTYPE(c_size_t, POINTER(_Error)))
_Buffer = _structure(**_HEAD, dtype=c_int, data=c_size_t, rank=c_int64, shape=POINTER(c_int64))
_Buffers = _structure(**_HEAD, count=c_int64, types=c_void_p, items=POINTER(POINTER(_Buffer)))
_Text = _structure(start=c_void_p, length=c_size_t)
_Attributes = _structure(**_HEAD, count=c_int64, types=c_void_p, names=c_void_p, items=POINTER(POINTER(_Text)))
_Frame = _structure(
    **_HEAD, api=POINTER(_Api), context=c_void_p, stage=c_int, inputs=_Buffers, outputs=_Buffers, attributes=_Attributes
)
_Step = CFUNCTYPE(None, c_size_t, POINTER(c_size_t))  # the frame's address, and where to put the answer
_registered: list[Any] = []  # XLA holds only their addresses


def _arrays(buffers: Any, writable: bool) -> list[np.ndarray]:
    arrays = []
    for pointer in buffers.items[: buffers.count]:
        buffer = pointer[0]
        array: np.ndarray = np.ndarray(
            buffer.shape[: buffer.rank], _DTYPES[buffer.dtype], _Memory.from_address(buffer.data or _UNANSWERED)
        )
        array.setflags(write=writable)
        arrays.append(array)
    return arrays


def _serve(target: Target, frame: Any) -> None:
    if frame.extension and (extension := _Extension.from_address(frame.extension)).type == _METADATA_EXTENSION:
        metadata = extension.metadata[0]  # XLA asks once, when the target is registered
        metadata.version, metadata.traits = _Version(ctypes.sizeof(_Version), None, *_VERSION), 0
        return
    text = frame.attributes.items[0][0]
    target(ctypes.string_at(text.start, text.length), _arrays(frame.outputs, True), _arrays(frame.inputs, False))


def _error(address: int, message: str) -> int:
    error = _Error(ctypes.sizeof(_Error), None, message.encode(errors="replace"), _INTERNAL_ERROR)
    return _Frame.from_address(address).api[0].create_error(error)


@intrinsic
def _on_stack(_: Any, value: Any) -> Any:
    """A pointer to a copy of `value`."""
    return numba.types.CPointer(value)(value), lambda _, builder, __, args: cgutils.alloca_once_value(builder, args[0])


def _finish_programs() -> None:
    """A program that called Python while it ends would hang. A device runs all but tiny programs in order."""
    with warnings.catch_warnings(action="ignore"):  # of a cache that cannot be written
        for device in jax.local_devices(backend="cpu"):
            jax.jit(jax.lax.neg)(jax.device_put(np.ones(4096, np.float32), device)).block_until_ready()


def register(name: str, target: Target) -> None:
    """Let `jax.ffi.ffi_call(name, ...)` call `target`. What it raises fails the program, with its traceback."""

    @_Step
    def attempt(address: int, answer: Any) -> None:
        try:
            _serve(target, _Frame.from_address(address))
            answer[0] = 0
        except BaseException:
            answer[0] = _error(address, traceback.format_exc())

    @_Step
    def give_up(address: int, answer: Any) -> None:
        answer[0] = _error(address, "KeyboardInterrupt")

    # Ctrl-C can strike before `attempt` reaches its `try`. ctypes would then return an undefined value to XLA.
    @numba.cfunc("uintp(uintp)")
    def handler(address: int) -> int:
        answer = _on_stack(np.uintp(_UNANSWERED))  # type: ignore
        attempt(address, answer)
        while answer[0] == _UNANSWERED:
            give_up(address, answer)
        return answer[0]

    _registered.append((attempt, give_up, handler))
    atexit.register(_finish_programs)
    jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(handler.ctypes), platform="cpu")
