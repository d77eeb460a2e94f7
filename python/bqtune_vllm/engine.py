"""What the layers of one model share, in one worker: the settings, and what the log says."""

import os
import re
import weakref
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import vllm.envs
from vllm.config import get_current_vllm_config

import bqtune
from bqtune import invariance
from bqtune.canonical import Form
from bqtune.module import QuantizedModule

from . import logger, norms

FORMS: dict[str, Form] = {"auto": "auto", "true": True, "false": False}

# These load tensors that vLLM's own methods have already packed.
PACKED_LOAD_FORMATS = {"sharded_state", "runai_streamer_sharded", "ipc_cache", "model_share"}


class Declined(Exception):
    """Why a layer keeps vLLM's own method."""


def is_strict() -> bool:
    """Whether activations must be quantized just as the checkpoint declares. 0.26 never asks."""
    return getattr(vllm.envs, "VLLM_STRICT_QUANT_SCHEME", False)


def _chosen_form() -> Form:
    name = os.environ.get("BQ_VLLM_QUANTIZE_ACTIVATIONS") or ("true" if is_strict() else "auto")
    if name not in FORMS:
        raise ValueError(f'BQ_VLLM_QUANTIZE_ACTIVATIONS is "{name}"; expected auto, true or false')
    return FORMS[name]


def _why_no_layer(config: Any, quantization: Any) -> str | None:
    offload = config.offload_config
    if config.device_config.device.type not in ("cuda", "cpu"):
        return f"libbq does not run on {config.device_config.device.type}"
    if offload.uva.cpu_offload_gb or offload.prefetch.offload_group_size:
        return "libbq's weights cannot be offloaded"
    if config.load_config.load_format in PACKED_LOAD_FORMATS:
        return f"--load-format {config.load_config.load_format} holds vLLM's own layouts"
    if getattr(quantization, "online_quantization_config", None):
        return "--quantization-config changes vLLM's own methods"
    if not isinstance(config.additional_config, dict):
        return "additional_config is no dict, so the compile cache's key cannot have our settings"
    return None


class Engine:
    # Beside the quantization config, since vLLM copies and pickles that.
    _engines: ClassVar[weakref.WeakKeyDictionary[object, Any]] = weakref.WeakKeyDictionary()

    @classmethod
    def of(cls, quantization: object) -> Self:
        if quantization not in cls._engines:
            cls._engines[quantization] = cls(get_current_vllm_config(), quantization)
        engine: Self = cls._engines[quantization]
        return engine

    def __init__(self, config: Any, quantization: object) -> None:
        self.device = config.device_config.device
        self.form = _chosen_form()  # of layers whose checkpoint declares quantized activations
        if vllm.envs.VLLM_BATCH_INVARIANT:  # never off, since a trainer beside it may have set it
            bqtune.set_batch_invariant()
        self.is_dummy = config.load_config.load_format == "dummy"
        self._refusal = _why_no_layer(config, quantization)
        ranks = config.parallel_config.data_parallel_size  # experts get the tokens of them all
        most = config.scheduler_config.max_num_batched_tokens * ranks
        self._token_counts = [1, *(config.compilation_config.cudagraph_capture_sizes or ()), most]
        self._lines: set[tuple[str, str]] = set()
        self._unpacked: weakref.WeakSet[object] = weakref.WeakSet()
        self._unbound: list[QuantizedModule] = []
        self._may_fold_norms, self._hashed = norms.are_foldable(config), config.additional_config

    def check(self, problems: Sequence[bqtune.Problem], dtype: Any) -> None:
        reasons = (bqtune.why_not(problem, self.device, dtype) for problem in problems)
        if reason := self._refusal or next(filter(None, reasons), None):
            raise Declined(reason)

    def note_declined(self, prefix: str, reason: str) -> None:
        layers = "every layer" if reason == self._refusal else re.sub(r"\.\d+\b", ".*", prefix)
        if (layers, reason) not in self._lines:
            self._lines.add((layers, reason))
            logger.warning("bqtune leaves %s to vLLM's own method: %s", layers, reason)

    def note_created(self, method: object) -> None:
        self._unpacked.add(method)

    def _bind(self, module: QuantizedModule, fields: dict[str, bool]) -> bool:
        """Whether a table covers it."""
        counts = self._token_counts
        bqtune.set_binding(self.device, max_tokens=counts[-1])
        covered = [
            any(module.explain(tokens, product, **fields).source == "table" for tokens in counts)
            for product in range(len(module.problems))
        ]
        return all(covered)

    def note_packed(self, method: object, module: QuantizedModule) -> None:
        """After the last, it binds them all, which must not happen while a graph is captured."""
        self._unbound.append(module)
        self._unpacked.discard(method)
        if self._unpacked:
            return
        fields = norms.fold(self) if self._may_fold_norms else {}
        self._hashed.setdefault("bqtune", {})["folds_norms"] = bool(fields)
        covered = [self._bind(each, fields.get(each, {})) for each in self._unbound]
        self._unbound.clear()
        options = "--engine vllm" + " --batch-invariant" * invariance.enabled
        advice = f"; `bqtune run MODEL {options}` makes one, for BQ_TABLE"
        advice += "; if it came from that, set BQ_MISS_LOG and tune the log" * any(covered)
        logger.info(
            "bqtune %s runs %d layers, and a table covers %d of them%s",
            bqtune.__version__,
            len(covered),
            sum(covered),
            "" if all(covered) else advice,
        )
