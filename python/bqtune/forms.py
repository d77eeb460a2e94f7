"""Whether a loaded layer quantizes its activations, and how a saved model says so."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from .canonical import Form, format_row
from .checkpoint import Checkpoint, StoredWeight
from .module import QuantizedModule
from .native import FORMATS


def largest_scale(checkpoint: Checkpoint, names: Iterable[str]) -> float | None:
    """Of calibrated modules that will share one, so that none clips. None if they have none."""
    scales = [
        checkpoint.input_scale(name, matrix)
        for name in names
        if checkpoint.weights[name].activations == "calibrated"
        for matrix in range(checkpoint.weights[name].matrices)
    ]
    return max(scales, default=0) or None


@dataclass(frozen=True)
class Asked:
    """`load_model`'s arguments. `None` asks for what the checkpoint declares."""

    form: Form | None
    activation_format: str | None

    def __post_init__(self) -> None:
        form, x_format = self.form, self.activation_format
        if form not in (None, False, True, "auto"):
            raise ValueError(
                f'quantize_activations is {form!r}; expected None, False, True or "auto"'
            )
        known = "weights", *(each for each in FORMATS if format_row(each).info.code_bits == 8)
        if x_format not in (None, *known):
            raise ValueError(f"activation_format is {x_format!r}; expected {', '.join(known)}")
        if x_format not in (None, "weights") and form is False:
            raise ValueError("activation_format is for quantized activations, which are turned off")


def _x_format(weights: list[StoredWeight], asked: str | None) -> str:
    """W4A8 is for 4-bit weights alone, so a model's other layers keep their own form."""
    format, declared = weights[0].format, {each.activation_format for each in weights}
    if format.startswith("affine") or format_row(format).info.code_bits != 4:
        return "weights"
    return asked or (declared.pop() if len(declared) == 1 else "weights")


def form_of(checkpoint: Checkpoint, names: list[str], wanted: Asked) -> dict[str, Any]:
    """The keywords of a layer with these modules' inputs."""
    weights, asked = [checkpoint.weights[name] for name in names], wanted.form
    x_format = _x_format(weights, wanted.activation_format)
    if x_format != "weights" and asked is not False:
        return {"quantize_activations": asked or "auto", "activation_format": x_format}
    declared = all(each.activations != "plain" for each in weights)
    form = asked if asked is not None else declared and "auto"
    if not form or weights[0].format not in FORMATS:
        return {}
    scale, two_level = largest_scale(checkpoint, names), format_row(weights[0].format).tensor_scale
    if asked is None and two_level and not scale and weights[0].activations == "calibrated":
        return {}
    scaling = "static" if scale and not two_level else "dynamic"
    return {"quantize_activations": form, "scaling": scaling, "input_scale": scale}


def _inputs_of(layer: QuantizedModule) -> str | None:
    return layer.problem.activation_format if layer.problem.quantize_activations else None


def saved_settings(model: torch.nn.Module) -> dict[str, Any] | None:
    """A state_dict is in ModelOpt's dialect. Modules are renamed as they are saved; formats stay.

    With no settings, or with a `quant_method` that it does not know, Transformers would load the
    codes as its weights. It refuses these.
    """
    layers = [each for each in model.modules() if isinstance(each, QuantizedModule)]
    forms = {
        (matrix.format, _inputs_of(layer))
        for layer in layers
        for matrix in layer.matrices.values()
        if layer.problem.op != "embedding"
    }
    formats = [format for format, _ in forms]
    inputs = {format: x for format, x in forms if x and formats.count(format) == 1}
    mixed = {format: x for format, x in sorted(inputs.items()) if x != "weights"}
    own = sorted(inputs.keys() - mixed.keys())
    settings = {"quant_algo": "MIXED_PRECISION", "quantized_activations": own}
    return settings | ({"activation_formats": mixed} if mixed else {}) if layers else None


def _save_adapter(model: Any, format: str, *arguments: Any, **options: Any) -> Any:
    """With an adapter loaded, Transformers saves that alone."""
    if not getattr(model, "_hf_peft_config_loaded", False):
        raise ValueError(
            f"a saved model in {format} cannot be read again; use `bqtune convert` on the "
            "checkpoint, or load it with decoded=True"
        )
    return type(model).save_pretrained(model, *arguments, **options)


def guard_saving(model: Any) -> None:
    """That dialect has no integers. The refusal comes before anything is overwritten."""
    layers = (each for each in model.modules() if isinstance(each, QuantizedModule))
    formats = {matrix.format for layer in layers for matrix in layer.matrices.values()}
    if unreadable := formats - set(FORMATS):
        model.save_pretrained = partial(_save_adapter, model, min(unreadable))
