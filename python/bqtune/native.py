"""libbq, libbq_checkpoint and libbq_torch as ctypes sees them. Names are those of the C headers.

A struct that starts with `size` may have grown since it was written here, which libbq allows.
Every function that returns a status raises `Error` instead.
"""

import ctypes
import itertools
import os
from ctypes import POINTER, c_bool, c_char_p, c_float, c_int, c_int64, c_size_t, c_void_p
from typing import Any

from bqtune_native import LIBRARY_DIR

ALIGNMENT = 256  # of a workspace
SQUARED_COLUMNS = 16  # in each of a norm's sums of squares
STORAGE_ALIGNMENT = {"cpu": 64, "cuda": 256}

# Enumerations, in the order of their values.
STATUSES = ("ok", "input", "unsupported", "no_device", "memory", "io", "compile", "device", "miss")
DTYPES = ("bf16", "f16", "f32")
SCALE_TYPES = ("f32", "e8m0", "e4m3", "affine", "symmetric", "zero_point")
SCALE_RULES = ("rceil", "floor", "nearest", "even", "search")
FIELD_TYPES = ("name", "size", "flag")
SOURCES = ("table", "model", "fallback", "caller")
STORAGES = ("plain", "format")


class Error(RuntimeError):
    """A failure that libbq reported. `status` is one of STATUSES."""

    def __init__(self, message: str, status: str = "input") -> None:
        super().__init__(message)
        self.status = status


class Sized(ctypes.Structure):
    """Starts as BQ_INIT leaves it."""

    def __init__(self, **members: object) -> None:
        super().__init__(size=ctypes.sizeof(self), **members)


class bq_problem(Sized):
    """Only bq_problem_from_json sets its members."""

    _fields_ = (("size", c_size_t), ("members", c_int64 * 18))


class bq_tensor(Sized):
    _fields_ = (
        ("size", c_size_t),
        ("format", c_int),
        ("on_device", c_bool),
        ("n", c_int64),
        ("k", c_int64),
        ("codes", c_void_p),
        ("scales", c_void_p),
        ("tensor_scale", c_float),
        ("reserved", c_int * 9),
    )


class bq_weight_options(Sized):
    _fields_ = (
        ("size", c_size_t),
        ("layout", c_char_p),
        ("storage", c_void_p),
        ("storage_bytes", c_size_t),
        ("stream", c_void_p),
    )


class bq_op_options(Sized):
    _fields_ = (
        ("size", c_size_t),
        ("max_tokens", c_int64),
        ("strict", c_bool),
        ("dependent_launch", c_bool),
        ("ignore_tables", c_bool),
    )


class bq_args(Sized):
    _fields_ = (
        ("size", c_size_t),
        ("tokens", c_int64),
        ("x", c_void_p),
        ("y", c_void_p),
        ("x_stride", c_int64),
        ("y_stride", c_int64),
        ("bias", c_void_p),
        ("workspace", c_void_p),
        ("workspace_bytes", c_size_t),
        ("weight", c_void_p),
        ("ids", c_void_p),
        ("offsets", c_void_p),
        ("routing_weights", c_void_p),
        ("down_bias", c_void_p),
        ("x_ids", c_void_p),
        ("slot_rows", c_int64),
        ("x_slots", c_int64),
        ("sorted", c_bool),
        ("swiglu_alpha", c_float),
        ("swiglu_limit", c_float),
        ("x_scales", c_void_p),
        ("x_scale_row_stride", c_int64),
        ("x_scale_column_stride", c_int64),
        ("x_tensor_scale", c_void_p),
        ("intermediate_tensor_scale", c_void_p),
        ("intermediates", c_void_p),
        ("saved", c_void_p),
        ("residual", c_void_p),
        ("residual_stride", c_int64),
        ("gain", c_void_p),
        ("gained", c_void_p),
        ("gained_stride", c_int64),
        ("y_squares", c_void_p),
        ("x_squares", c_void_p),
        ("gain_offset", c_float),
        ("epsilon", c_float),
    )


class bq_master(Sized):
    _fields_ = (
        ("size", c_size_t),
        ("values", c_void_p),
        ("workspace", c_void_p),
        ("workspace_bytes", c_size_t),
    )


class bq_choice(Sized):
    _fields_ = (
        ("size", c_size_t),
        ("source", c_int),
        ("strategy", c_int),
        ("family", c_char_p),
        ("params", c_char_p),
        ("layout", c_char_p),
        ("reason", c_char_p),
        ("min_tokens", c_int64),
        ("max_tokens", c_int64),
        ("workspace_bytes", c_size_t),
        ("quantized", c_bool),
    )


class bq_format_info(ctypes.Structure):
    _fields_ = (
        ("code_bits", c_int),
        ("scale_type", c_int),
        ("block_rows", c_int64),
        ("block_columns", c_int64),
        ("k_multiple", c_int64),
    )


class bq_element(ctypes.Structure):
    _fields_ = (("name", c_char_p),)


class bq_format_row(ctypes.Structure):
    _fields_ = (
        ("format", c_int),
        ("name", c_char_p),
        ("element", POINTER(bq_element)),
        ("info", bq_format_info),
        ("tensor_scale", c_bool),
    )


class bq_field(ctypes.Structure):
    _fields_ = (
        ("key", c_char_p),
        ("offset", c_size_t),
        ("type", c_int),
        ("name", ctypes.CFUNCTYPE(c_char_p, c_int)),
    )


class bq_scheme(ctypes.Structure):
    _fields_ = (
        ("storage", c_int),
        ("format", c_int),
        ("dtype", c_int),
        ("activations", c_int),
        ("reordered", c_bool),
        ("activation_format", c_int),
    )


class bq_array(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("file", c_char_p),
        ("dtype", c_char_p),
        ("element_bits", c_int),
        ("rank", c_int),
        ("shape", POINTER(c_int64)),
        ("data", c_void_p),
        ("bytes", c_size_t),
        ("module", c_void_p),
    )


class bq_module(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("scheme", POINTER(bq_scheme)),
        ("matrices", c_int64),
        ("n", c_int64),
        ("k", c_int64),
        ("stacked", c_bool),
        ("transposed", c_bool),
    )


class bq_torch_product(ctypes.Structure):
    _fields_ = (("op", c_void_p), ("columns", c_int64))


class bq_torch_binding(ctypes.Structure):
    _fields_ = (
        ("owner", c_void_p),
        ("products", POINTER(bq_torch_product)),
        ("product_count", c_size_t),
        ("dtype", c_int),
        ("static_scale", c_bool),
        ("provisional", c_bool),
        ("id_limit", c_int64),
        ("id_bounds", c_void_p),
    )


class bq_status(c_int):
    pass


_handle = c_void_p
_new_handle = POINTER(c_void_p)
_problem = POINTER(bq_problem)
_tensor = POINTER(bq_tensor)
_parts = POINTER(_tensor), c_size_t
_weight_options = POINTER(bq_weight_options)
_master = POINTER(bq_master)
_module = POINTER(bq_module)

# A function's result, then its parameters.
RUNTIME_FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "bq_version": (c_char_p,),
    "bq_last_error": (c_char_p,),
    "bq_format_find": (bq_status, c_char_p, POINTER(c_int)),
    "bq_format_row_of": (POINTER(bq_format_row), c_int),
    "bq_field_at": (POINTER(bq_field), c_size_t),
    "bq_problem_from_json": (bq_status, c_char_p, _problem),
    "bq_tensor_free": (None, _tensor),
    "bq_quantize": (bq_status, c_void_p, c_int, _tensor),
    "bq_dequantize": (bq_status, _tensor, c_int64, c_int64, c_void_p),
    "bq_context_create": (bq_status, c_char_p, _new_handle),
    "bq_context_load_table": (bq_status, _handle, c_char_p),
    "bq_context_ignored_table": (c_char_p, _handle, c_size_t),
    "bq_memory_allocate": (bq_status, _handle, c_size_t, _new_handle),
    "bq_memory_copy": (bq_status, _handle, c_void_p, c_void_p, c_size_t, c_void_p),
    "bq_weight_bytes": (bq_status, _handle, _problem, _weight_options, POINTER(c_size_t)),
    "bq_weight_choose_layout": (bq_status, _handle, _problem, POINTER(c_char_p)),
    "bq_weight_create": (bq_status, _handle, _problem, _tensor, _weight_options, _new_handle),
    "bq_master_workspace_bytes": (c_size_t, _problem),
    "bq_weight_quantize": (bq_status, _handle, _problem, _master, _weight_options, _new_handle),
    "bq_weight_create_parts": (bq_status, _handle, _problem, *_parts, _weight_options, _new_handle),
    "bq_weight_update_parts": (bq_status, _handle, *_parts, c_void_p),
    "bq_weight_check_parts": (bq_status, _handle, *_parts, c_void_p),
    "bq_weight_read_parts": (bq_status, _handle, *_parts, c_void_p),
    "bq_weight_layout": (c_char_p, _handle),
    "bq_weight_declare_unchanging": (None, _handle, c_bool),
    "bq_weight_destroy": (None, _handle),
    "bq_op_bind": (bq_status, _handle, _problem, POINTER(bq_op_options), _new_handle),
    "bq_op_run": (bq_status, _handle, POINTER(bq_args), c_void_p),
    "bq_op_explain": (bq_status, _handle, POINTER(bq_args), POINTER(bq_choice)),
    "bq_op_destroy": (None, _handle),
}
CHECKPOINT_FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "bq_checkpoint_open": (bq_status, c_char_p, _new_handle),
    "bq_checkpoint_close": (None, _handle),
    "bq_checkpoint_folder": (c_char_p, _handle),
    "bq_checkpoint_array": (POINTER(bq_array), _handle, c_size_t),
    "bq_checkpoint_module": (_module, _handle, c_size_t),
    "bq_array_read": (bq_status, POINTER(bq_array), c_size_t, c_size_t, c_void_p),
    "bq_module_read_sorted": (bq_status, _module, c_int64, c_int64, c_int64, _tensor),
    "bq_module_order": (bq_status, _module, c_void_p),
    "bq_module_input_scale": (bq_status, _module, c_int64, POINTER(ctypes.c_float)),
    "bq_module_decode": (bq_status, _module, c_int64, c_int64, c_int64, c_void_p),
}
OPERATOR_FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "bq_torch_register": (bq_status, c_bool),
    "bq_torch_accept": (bq_status, POINTER(bq_torch_binding)),
    "bq_torch_refuse": (None, c_char_p),
    "bq_torch_forget": (None, c_void_p, _handle),
    "bq_torch_failure": (c_int,),
}


def _raise_failure(status: bq_status, *_: object) -> None:
    if status.value:
        raise Error(runtime.bq_last_error().decode(errors="replace"), STATUSES[status.value])


def _open(file: str, functions: dict[str, tuple[Any, ...]]) -> ctypes.CDLL:
    try:
        library = ctypes.CDLL(os.path.join(os.environ.get("BQ_LIBRARY_DIR", LIBRARY_DIR), file))
    except OSError as error:
        raise ImportError(f"{error}; set BQ_LIBRARY_DIR to bqtune's build folder") from error
    for name, (result, *parameters) in functions.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, parameters
        if result is bq_status:
            function.errcheck = _raise_failure
    return library


runtime = _open("libbq.so.0", RUNTIME_FUNCTIONS)
checkpoints = _open("libbq_checkpoint.so.0", CHECKPOINT_FUNCTIONS)
compiled = _open("libbq_torch.so", OPERATOR_FUNCTIONS)

# The rows of bq_rows.h.
_FIELDS = {
    field.contents.key.decode(): field.contents
    for field in itertools.takewhile(bool, map(runtime.bq_field_at, itertools.count()))
}


def _names_of(key: str) -> tuple[str, ...]:
    names = map(_FIELDS[key].name, itertools.count())
    return tuple(name.decode() for name in itertools.takewhile(bool, names))


def _default_of(key: str) -> str | int:
    kind = FIELD_TYPES[_FIELDS[key].type]
    return _names_of(key)[0] if kind == "name" else {"size": 0, "flag": False}[kind]


FORMATS = _names_of("format")  # the integer ones aside
BACKWARDS = _names_of("backward_override")
# quantize_auto is spelled quantize_activations="auto".
FIELD_DEFAULTS = {key: _default_of(key) for key in _FIELDS if key != "quantize_auto"}


def value_of(what: str, name: str, names: tuple[str, ...]) -> int:
    if name not in names:
        raise ValueError(f"{what} is {name!r}; expected one of {', '.join(names)}")
    return names.index(name)
