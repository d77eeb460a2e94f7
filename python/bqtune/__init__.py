"""Block-quantized weights in PyTorch, through libbq.

`bqtune.models.load_model` loads a whole Transformers model.
"""

from . import native, training
from .canonical import Matrix, QuantizedTensor, quantize
from .checkpoint import Checkpoint
from .dense import Embedding, Linear
from .devices import add_table, set_binding
from .experts import Experts, Gather
from .native import FORMATS, Error

__version__: str = native.runtime.bq_version().decode()

__all__ = [
    "FORMATS",
    "Checkpoint",
    "Embedding",
    "Error",
    "Experts",
    "Gather",
    "Linear",
    "Matrix",
    "QuantizedTensor",
    "add_table",
    "quantize",
    "set_binding",
    "training",
]
