"""Block-quantized weights in PyTorch, through libbq.

`bqtune.models.load_model` loads a whole Transformers model.
"""

from . import native, training
from .canonical import Matrix, Problem, QuantizedTensor, quantize
from .checkpoint import Checkpoint
from .dense import Embedding, Linear
from .devices import add_table, set_binding
from .experts import Experts, Gather
from .fusing import linear_problems
from .native import FORMATS, Error
from .norms import Normed
from .payload import set_batch_invariant, storage_bytes
from .weight import why_not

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
    "Normed",
    "Problem",
    "QuantizedTensor",
    "add_table",
    "linear_problems",
    "quantize",
    "set_batch_invariant",
    "set_binding",
    "storage_bytes",
    "training",
    "why_not",
]
