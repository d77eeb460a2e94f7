"""Loads a checkpoint into a Transformers model.

Transformers builds the model, with a placeholder for each quantized weight: one NaN, expanded to
the weight's shape. It renames and ties those as it would real tensors. Whichever modules end up
holding a placeholder are then replaced, so no decoded copy of the model is ever made.
"""

import copy
import os
import warnings
from collections import defaultdict
from typing import Any

import torch
import transformers

from .canonical import Device, QuantizedTensor, activation_name
from .checkpoint import Checkpoint
from .dense import Embedding, Linear
from .module import MatrixModule, QuantizedModule
from .routed import StoredExperts, experts_module, holds_experts, take_experts

__all__ = ["load_model"]

State = dict[str, torch.Tensor]

# A state_dict is in ModelOpt's dialect. With no settings, or with a `quant_method` that it does not
# know, Transformers would load a saved model's codes as its weights. It refuses these.
_SAVED_SETTINGS = {"quant_algo": "MIXED_PRECISION"}


def load_model(
    path: str | os.PathLike[str],
    *,
    device: Device = "cpu",
    dtype: torch.dtype = torch.bfloat16,
    decoded: bool = False,
) -> Any:
    """The model in a folder, ready for inference, with its quantized layers running on libbq.

    With `decoded`, it is plain PyTorch on the same weights, decoded to `dtype`.
    """
    activation_name(dtype)
    checkpoint = Checkpoint(path)
    architecture, config = _read_config(checkpoint)
    state = dict(checkpoint.plain_tensors())
    like = _example_of_experts(architecture, config)
    experts = take_experts(checkpoint, state) if like else {}
    matrices = _other_matrices(checkpoint, experts)
    for name in matrices:
        stored = checkpoint.quantized[name]
        blank = torch.empty(stored.n, stored.k, device="meta")
        state[f"{name}.weight"] = checkpoint.decode(name).to(dtype) if decoded else blank
    for layer, each in experts.items():
        state |= {f"{layer}.{k}": v for k, v in each.parameters(like, dtype, decoded).items()}
    placeholders = {
        key: torch.full((), torch.nan, dtype=dtype).expand(blank.shape)
        for key, blank in state.items()
        if blank.is_meta
    }
    model = _build(checkpoint, architecture, config, state | placeholders, dtype)
    if not decoded:
        holders = _find_holders(model, placeholders)
        left_decoded = []
        for name in matrices:
            left_decoded += _replace_matrix(
                model, holders[f"{name}.weight"], checkpoint, name, device
            )
        for layer, each in experts.items():
            left_decoded += _replace_experts(model, holders[f"{layer}.down_proj"], each, device)
        _warn_of_decoded(left_decoded)
        _refuse_altered_placeholders(model, checkpoint)
        if any(isinstance(module, QuantizedModule) for module in model.modules()):
            model.config.quantization_config = dict(_SAVED_SETTINGS)
    return model.to(device).requires_grad_(False)


def _read_config(checkpoint: Checkpoint) -> tuple[Any, Any]:
    """The class, and a config with no quantization settings to start Transformers' quantizers."""
    config = transformers.AutoConfig.from_pretrained(checkpoint.folder, trust_remote_code=False)
    for part in config, config.get_text_config():
        for key in "quantization_config", "quantization":
            vars(part).pop(key, None)
    name = (config.architectures or [""])[0]
    if not hasattr(transformers, name):
        raise ValueError(
            f"{checkpoint.folder / 'config.json'}: architectures is {config.architectures}; "
            "expected the name of a class in Transformers"
        )
    return getattr(transformers, name), config


def _example_of_experts(architecture: Any, config: Any) -> torch.nn.Module | None:
    """It shows how this class lays out its experts' parameters."""
    with torch.device("meta"):
        modules = architecture(copy.deepcopy(config)).modules()
    return next(filter(holds_experts, modules), None)


def _other_matrices(checkpoint: Checkpoint, experts: dict[str, StoredExperts]) -> list[str]:
    taken = {n for each in experts.values() for names in each.projections.values() for n in names}
    others = [name for name in checkpoint.quantized if name not in taken]
    for name in others:
        if checkpoint.quantized[name].stacked:
            raise NotImplementedError(
                f'{checkpoint.folder}: "{name}" is a stack of quantized matrices, and not the '
                "experts of a module with Transformers' common interface for them"
            )
    return others


def _build(
    checkpoint: Checkpoint, architecture: Any, config: Any, state: State, dtype: torch.dtype
) -> Any:
    folder = checkpoint.folder
    model, report = architecture.from_pretrained(
        None, config=config, state_dict=state, dtype=dtype, output_loading_info=True
    )
    if missing := sorted(report["missing_keys"]):
        raise ValueError(
            f"{folder}: {architecture.__name__} needs tensors that are missing: {missing}"
        )
    if (folder / "generation_config.json").exists():
        model.generation_config = transformers.GenerationConfig.from_pretrained(folder)
    return model


def _find_holders(model: torch.nn.Module, placeholders: State) -> dict[str, list[str]]:
    """For each placeholder, the model's names for the parameters that it became."""
    by_address = defaultdict(list)
    for path, parameter in model.named_parameters(remove_duplicate=False):
        by_address[parameter.data_ptr(), parameter.shape].append(path)
    return {key: by_address[each.data_ptr(), each.shape] for key, each in placeholders.items()}


def _replace_matrix(
    model: Any, paths: list[str], checkpoint: Checkpoint, name: str, device: Device
) -> list[str]:
    """Returns the modules that get decoded weights. The others share one packed copy."""
    left_decoded = []
    source: QuantizedTensor | MatrixModule = checkpoint.read(name)
    for path in sorted(paths, key=lambda path: not _is_linear(model, path)):
        owner = path.rpartition(".")[0]
        plain = model.get_submodule(owner)
        if type(plain) is torch.nn.Linear:  # a subclass's forward may do more than ours
            source = Linear(source, plain.bias, device=device, dtype=plain.weight.dtype)
        elif type(plain) is torch.nn.Embedding and plain.max_norm is None:
            source = Embedding(source, device=device, dtype=plain.weight.dtype)
        else:
            parameter = model.get_parameter(path)
            parameter.data = checkpoint.decode(name).to(parameter.dtype)
            left_decoded.append(owner)
            continue
        model.set_submodule(owner, source)
    return left_decoded


def _is_linear(model: Any, path: str) -> bool:
    """A head is packed before the embedding that is tied to it, so its table picks the layout."""
    return type(model.get_submodule(path.rpartition(".")[0])) is torch.nn.Linear


def _replace_experts(
    model: Any, paths: list[str], stored: StoredExperts, device: Device
) -> list[str]:
    left_decoded = []
    for owner in (path.rpartition(".")[0] for path in paths):
        plain = model.get_submodule(owner)
        dtype = plain.down_proj.dtype
        if module := experts_module(plain, stored, device, dtype):
            model.set_submodule(owner, module)
            continue
        for name, values in stored.parameters(plain, dtype, decoded=True).items():
            plain.get_parameter(name).data = values.to(dtype)
        left_decoded.append(owner)
    return left_decoded


def _warn_of_decoded(owners: list[str]) -> None:
    if owners:
        warnings.warn(
            f"{len(owners)} modules, such as {owners[0]}, run on decoded weights: they are not "
            "exactly torch.nn.Linear or torch.nn.Embedding, or are experts that libbq cannot run",
            stacklevel=3,
        )


def _refuse_altered_placeholders(model: torch.nn.Module, checkpoint: Checkpoint) -> None:
    """A placeholder that Transformers cast, split or joined has a new address, but is still NaN."""
    for path, parameter in model.named_parameters():
        if parameter.isnan().any():
            raise ValueError(
                f'{checkpoint.folder}: "{path}" has NaNs, or is a quantized weight that '
                "Transformers casts, splits or joins as it loads; that needs decoded=True"
            )
