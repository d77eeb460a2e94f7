"""tests/support/ptx_interpreter, from Python. Its global memory is NumPy's."""

import ctypes
import itertools
import os
import struct
from pathlib import Path

import numpy as np

BUILD = Path(os.environ["BQ_LIBRARY_DIR"])
library = ctypes.CDLL(str(BUILD / "libptx_interpreter.so"))
library.ptx_load.restype = ctypes.c_void_p
library.ptx_run.restype = library.ptx_take_met.restype = ctypes.c_bool
for text_function in library.ptx_error, library.ptx_witnessed_form, library.ptx_wrong_belief:
    text_function.restype = ctypes.c_char_p


class KernelError(Exception):
    pass


class Launch(ctypes.Structure):
    _fields_ = (
        ("blocks", ctypes.c_uint32 * 3),
        *((name, ctypes.c_uint32) for name in ("threads", "cluster", "shared_bytes")),
        *((name, ctypes.c_uint32) for name in ("units", "most_threads", "most_shared_bytes")),
        ("seed", ctypes.c_uint32),
        ("late", ctypes.c_bool),
    )


def listed(function):
    names = (function(ctypes.c_size_t(index)) for index in itertools.count())
    return [name.decode() for name in itertools.takewhile(bool, names)]


FORMS = listed(library.ptx_witnessed_form)
WRONG_BELIEFS = listed(library.ptx_wrong_belief)


def take_met_forms():
    return {form for row, form in enumerate(FORMS) if library.ptx_take_met(ctypes.c_size_t(row))}


def plant(belief):
    library.ptx_plant(belief and belief.encode())


def tensor_map(array, box, swizzle_bytes):
    """A ptx_tensor_map. The box is in NumPy's order, with the contiguous dimension last."""

    def padded(values, count):
        return [*reversed(values), *[1] * count][:count]

    sizes = *padded(array.shape, 5), *padded(array.strides[:-1], 4), *padded(box, 5)
    return struct.pack(
        "10Q8I", array.ctypes.data, *sizes, array.ndim, array.itemsize, swizzle_bytes
    )


def as_bytes(argument):
    if isinstance(argument, bytes):
        return argument
    return struct.pack("Q", argument.ctypes.data if isinstance(argument, np.ndarray) else argument)


def run(ptx, arguments, *, blocks=1, threads=128, cluster=1, shared_bytes=0, seed=0, late=False):
    """On two multiprocessors of a B200. Arguments are arrays, integers or bytes."""
    program = ctypes.c_void_p(library.ptx_load(ptx.encode()))
    buffers = [ctypes.create_string_buffer(as_bytes(each), 128) for each in arguments]
    pointers = (ctypes.c_void_p * len(buffers))(*map(ctypes.addressof, buffers))
    launch = Launch((blocks, 1, 1), threads, cluster, shared_bytes, 2, 2048, 227 << 10, seed, late)
    finished = program and library.ptx_run(program, ctypes.byref(launch), pointers)
    library.ptx_free(program)
    if not finished:
        raise KernelError(library.ptx_error().decode())
