"""Loads a checkpoint into a Transformers model.

Transformers builds the model, with a placeholder for each quantized weight: one NaN, expanded to
the weight's shape. It renames and ties those as it would real tensors. Whichever modules end up
holding a placeholder are then replaced, on several threads, so no decoded copy is ever made.
"""

import copy
import os
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import transformers
from transformers.dynamic_module_utils import get_class_from_dynamic_module

from . import adapters, forms, fusing, hub, siblings
from .canonical import Device, Form, activation_name
from .checkpoint import Checkpoint
from .dense import Embedding, Linear
from .forwards import Use, shared_use
from .module import MatrixModule
from .placement import DeviceMap, Placement
from .projections import Lookup, Projection, ReorderedProjection
from .reordered import ReorderedLinear
from .routed import (
    StoredExperts,
    experts_module,
    has_quantized_experts,
    holds_experts,
    take_experts,
    with_common_interface,
)

__all__ = ["load_model"]

State = dict[str, torch.Tensor]
Replacements = dict[str, torch.nn.Module | None]  # None where a module got decoded weights

# Copying memory gains little from more threads, and each holds one layer's weights.
_MOST_THREADS, _MOST_BYTES_HELD = 8, 8 << 30
_REFUSED = {
    "quantization_config", "state_dict", "gguf_file", "variant", "offload_folder", "fusion_config",
    "tp_plan", "tp_size", "device_mesh", "distributed_config", "ignore_mismatched_sizes",
}  # fmt: skip


def load_model(
    path: str | os.PathLike[str],
    *,
    device: Device | None = None,
    dtype: torch.dtype | str = torch.bfloat16,
    decoded: bool = False,
    fuse: bool = True,
    quantize_activations: Form | None = None,
    activation_format: str | None = None,
    device_map: DeviceMap | None = None,
    **options: Any,
) -> Any:
    """A model from a folder or the Hub, ready for inference, with its quantized layers on libbq.

    With `decoded`, it is plain PyTorch on the same weights, decoded to `dtype`. Activations are
    "auto" where the checkpoint declares them quantized, unless `quantize_activations` is given.
    `activation_format` gives 4-bit layers FP8 activations (W4A8), as a checkpoint may declare.
    The other arguments are those of `from_pretrained`.
    """
    asked = forms.Asked(quantize_activations, activation_format)
    _check_arguments(device, device_map, options)
    dtype = options.pop("torch_dtype", None) or dtype
    max_memory, gives_report = (
        options.pop("max_memory", None),
        options.pop("output_loading_info", 0),
    )
    trusted = bool(options.pop("trust_remote_code", False))
    fetching = {key: options.pop(key) for key in hub.OPTIONS if key in options}
    checkpoint = Checkpoint(hub.locate(path, options.pop("subfolder", ""), trusted, **fetching))
    config, options = _read_config(checkpoint, trusted, options)
    architecture, dtype = _architecture_of(checkpoint, config, trusted), _dtype_of(dtype, config)
    like = _example_of_experts(architecture, config) if has_quantized_experts(checkpoint) else None

    with ThreadPoolExecutor(_threads_for(checkpoint)) as pool:
        state = dict(checkpoint.plain_tensors(pool.map))
        experts = take_experts(checkpoint, state) if like else {}
        matrices = _other_matrices(checkpoint, experts)
        for each in pool.map(partial(_weight_of, checkpoint, dtype, decoded), matrices):
            state |= each
        for layer, stored in experts.items():
            state |= {f"{layer}.{k}": v for k, v in stored.parameters(like, dtype, decoded).items()}
        placeholders = {
            key: torch.full((), torch.nan, dtype=dtype).expand(blank.shape)
            for key, blank in state.items()
            if blank.is_meta
        }
        model, report = _build(
            checkpoint, architecture, config, state | placeholders, dtype, options
        )
        holders = _find_holders(model, placeholders)
        _refuse_altered_placeholders(model, checkpoint, state | placeholders, placeholders)
        del state
        sizes = _packed_sizes(checkpoint, experts, holders)
        wanted = next(each for each in (device_map, device, "cpu") if each is not None)
        placement = Placement(model, wanted, max_memory, sizes)
        if not decoded:
            packer = _Packer(model, checkpoint, holders, placement, asked)
            jobs = list(packer.jobs(matrices, experts, fuse))
            _replace(model, {k: v for made in pool.map(_run, jobs) for k, v in made.items()})

    if settings := forms.saved_settings(model):
        model.config.quantization_config = settings
        forms.guard_saving(model)
        adapters.guard(model)
    placement.apply(model)
    model.name_or_path = model.config.name_or_path = os.fspath(path)
    model.requires_grad_(False).eval()
    return (model, report) if gives_report else model


def _check_arguments(device: Any, device_map: Any, options: dict[str, Any]) -> None:
    if device is not None and device_map is not None:
        raise ValueError("device and device_map are both given; expected one of them")
    if refused := sorted(key for key in _REFUSED if options.get(key) not in (None, False)):
        raise ValueError(f"load_model does not take {', '.join(refused)}")


def _threads_for(checkpoint: Checkpoint) -> int:
    """A layer's experts are packed at once. A weight has a byte at most, and is held twice."""
    layers: dict[str, int] = defaultdict(int)
    for name, stored in checkpoint.quantized.items():
        layers[name.partition("experts.")[0]] += 2 * stored.matrices * stored.n * stored.k
    room = _MOST_BYTES_HELD // max(layers.values(), default=1)
    return max(1, min(len(os.sched_getaffinity(0)), _MOST_THREADS, room))


def _read_config(checkpoint: Checkpoint, trusted: bool, options: dict[str, Any]) -> tuple[Any, Any]:
    """It has no settings to start Transformers' quantizers. It takes the options that it knows."""
    given = options.pop("config", None) or checkpoint.folder
    if isinstance(given, transformers.PreTrainedConfig):
        config = copy.deepcopy(given)
    else:
        config, options = transformers.AutoConfig.from_pretrained(
            given, trust_remote_code=trusted, return_unused_kwargs=True, **options
        )
        options.pop("name_or_path", None)
    for part in config, config.get_text_config():
        for key in "quantization_config", "quantization":
            vars(part).pop(key, None)
    return config, options


def _architecture_of(checkpoint: Checkpoint, config: Any, trusted: bool) -> Any:
    name = (config.architectures or [""])[0]
    for reference in getattr(config, "auto_map", {}).values() if trusted else ():
        if isinstance(reference, str) and reference.endswith(f".{name}"):
            return get_class_from_dynamic_module(reference, checkpoint.folder)
    if not hasattr(transformers, name):
        raise ValueError(
            f"{checkpoint.folder / 'config.json'}: architectures is {config.architectures}; "
            "expected the name of a class in Transformers, or with trust_remote_code, in auto_map"
        )
    return getattr(transformers, name)


def _dtype_of(given: Any, config: Any) -> torch.dtype:
    if given == "auto":
        given = config.dtype or torch.bfloat16
    dtype: torch.dtype = vars(torch).get(given, given)
    activation_name(dtype)
    return dtype


def _example_of_experts(architecture: Any, config: Any) -> torch.nn.Module | None:
    """It shows how this class lays out its experts' parameters."""
    with torch.device("meta"):
        modules = architecture(copy.deepcopy(config)).modules()
    return next(filter(holds_experts, map(with_common_interface, modules)), None)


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


def _weight_of(checkpoint: Checkpoint, dtype: torch.dtype, decoded: bool, name: str) -> State:
    stored = checkpoint.quantized[name]
    blank = torch.empty(stored.n, stored.k, device="meta")
    return {f"{name}.weight": checkpoint.decode(name).to(dtype) if decoded else blank}


def _build(
    checkpoint: Checkpoint,
    architecture: Any,
    config: Any,
    state: State,
    dtype: torch.dtype,
    options: dict[str, Any],
) -> tuple[Any, Any]:
    folder = checkpoint.folder
    model, report = architecture.from_pretrained(
        None, config=config, state_dict=state, dtype=dtype, output_loading_info=True, **options
    )
    if missing := sorted(report["missing_keys"]):
        raise ValueError(
            f"{folder}: {architecture.__name__} needs tensors that are missing: {missing}"
        )
    if (folder / "generation_config.json").exists() and not options.get("generation_config"):
        model.generation_config = transformers.GenerationConfig.from_pretrained(folder)
    return model, report


def _find_holders(model: torch.nn.Module, placeholders: State) -> dict[str, list[str]]:
    """For each placeholder, the model's names for the parameters that it became."""
    by_address = defaultdict(list)
    for path, parameter in model.named_parameters(remove_duplicate=False):
        by_address[parameter.data_ptr(), parameter.shape].append(path)
    return {key: by_address[each.data_ptr(), each.shape] for key, each in placeholders.items()}


def _refuse_altered_placeholders(
    model: torch.nn.Module, checkpoint: Checkpoint, state: State, placeholders: State
) -> None:
    """A placeholder that Transformers cast, split or joined is a new tensor, but still has NaNs."""
    given = {(each.data_ptr(), each.shape) for each in state.values()}
    for path, parameter in model.named_parameters() if placeholders else ():
        if (parameter.data_ptr(), parameter.shape) not in given and parameter.isnan().any():
            raise ValueError(
                f'{checkpoint.folder}: "{path}" has NaNs, or is a quantized weight that '
                "Transformers casts, splits or joins as it loads; that needs decoded=True"
            )


def _packed_sizes(
    checkpoint: Checkpoint, experts: dict[str, StoredExperts], holders: dict[str, list[str]]
) -> dict[str, int]:
    """In bytes, by the parameter that holds each placeholder. Experts count under down_proj."""
    modules = {f"{name}.weight": [name] for name in checkpoint.quantized}
    for layer, stored in experts.items():
        modules[f"{layer}.down_proj"] = [n for names in stored.projections.values() for n in names]
    return {
        path: sum(checkpoint.weights[name].bytes for name in modules.get(key, []))
        for key, paths in holders.items()
        for path in paths
    }


def _run(job: Callable[[], Replacements]) -> Replacements:
    return job()


@dataclass
class _Packer:
    """Makes the modules that replace placeholders. Its jobs may run on any thread."""

    model: Any
    checkpoint: Checkpoint
    holders: dict[str, list[str]]
    placement: Placement
    form: forms.Asked

    def jobs(
        self, matrices: list[str], experts: dict[str, StoredExperts], fuse: bool
    ) -> Iterator[Callable[[], Replacements]]:
        for layer, stored in experts.items():
            yield partial(self._experts, layer, stored)
        alone = dict.fromkeys(matrices)
        for run, use in self._runs(matrices) if fuse else ():
            yield partial(self._siblings, run, use)
            for name in run:
                del alone[name]
        yield from (partial(self._matrix, name) for name in alone)

    def _owners(self, key: str) -> dict[str, Any]:
        names = (path.rpartition(".")[0] for path in self.holders[key])
        return {name: self.model.get_submodule(name) for name in names}

    def _site(self, owner: str, like: torch.Tensor) -> dict[str, Any]:
        return {"device": self.placement.devices[owner], "dtype": like.dtype}

    def _runs(self, matrices: list[str]) -> Iterator[tuple[list[str], Use]]:
        """The modules of each fused product. They go by the checkpoint's names, as in the tuner."""
        known = {name for name in matrices if not self.checkpoint.weights[name].reordered}
        for parent in dict.fromkeys(name[: name.rfind(".") + 1] for name in matrices):
            for group in siblings.GROUPS:
                names = [parent + leaf for leaf in group if parent + leaf in known]
                if len(names) > 1 and (use := self._shared_use(names)):
                    runs = _runs_of(self.checkpoint, names)
                    yield from ((run, use) for run in runs if len(run) > 1)

    def _shared_use(self, names: list[str]) -> Use | None:
        owners = [self._owners(f"{name}.weight") for name in names]
        if any(word in names[0] for word in siblings.NEVER_FUSED) or any(
            [type(module) for module in each.values()] != [torch.nn.Linear] for each in owners
        ):
            return None
        paths = [path.rpartition(".") for each in owners for path in each]
        kinds = {
            (
                stored.format,
                stored.k,
                stored.activations,
                stored.activation_format,
                path[0],
                self.placement.devices["".join(path)],
            )
            for stored, path in zip(
                map(self.checkpoint.weights.__getitem__, names), paths, strict=True
            )
        }
        parent = self.model.get_submodule(paths[0][0])
        if len(kinds) > 1 or "forward" in vars(parent):
            return None
        return shared_use(type(parent).forward, tuple(path[2] for path in paths))

    def _siblings(self, names: list[str], use: Use) -> Replacements:
        owners = {k: v for name in names for k, v in self._owners(f"{name}.weight").items()}
        owner, plain = next(iter(owners.items()))
        whole = Linear(
            [self.checkpoint.read(name) for name in names],
            **self._site(owner, plain.weight),
            **forms.form_of(self.checkpoint, names, self.form),
        )
        strided = [owner.rpartition(".")[2] in use.strided for owner in owners]
        parts = siblings.split(whole, [each.bias for each in owners.values()], strided)
        return dict(zip(owners, parts, strict=True))

    def _matrix(self, name: str) -> Replacements:
        """Tied modules share one packed copy. A head goes first, so its table picks the layout."""
        made: Replacements = {}
        tensor, owners = self.checkpoint.read_sorted(name), self._owners(f"{name}.weight")
        reordered = self.checkpoint.weights[name].reordered
        linear = partial(ReorderedLinear, self.checkpoint.order(name)) if reordered else Linear
        form = forms.form_of(self.checkpoint, [name], self.form)
        packed: MatrixModule | None = None
        for path in sorted(self.holders[f"{name}.weight"], key=self._is_no_linear):
            plain = owners[owner := path.rpartition(".")[0]]
            if type(plain) is torch.nn.Linear:  # a subclass's forward may do more than ours
                packed = linear(
                    packed or tensor, plain.bias, **self._site(owner, plain.weight), **form
                )
            elif type(plain) is torch.nn.Embedding and plain.max_norm is None and not reordered:
                if packed and packed.problem.quantize_activations is True:
                    packed = None  # its layout may have no lookup
                packed = Embedding(packed or tensor, **self._site(owner, plain.weight))
            else:
                parameter = self.model.get_parameter(path)
                parameter.data = self.checkpoint.decode(name).to(parameter.dtype)
                made[owner] = None
                continue
            made[owner] = packed
        return made

    def _is_no_linear(self, path: str) -> bool:
        return type(self.model.get_submodule(path.rpartition(".")[0])) is not torch.nn.Linear

    def _experts(self, layer: str, stored: StoredExperts) -> Replacements:
        made: Replacements = {}
        for owner, plain in self._owners(f"{layer}.down_proj").items():
            site = self._site(owner, plain.down_proj)
            made[owner] = experts_module(
                with_common_interface(plain), stored, asked=self.form, **site
            )
            if made[owner] is None:
                for name, values in stored.parameters(plain, site["dtype"], decoded=True).items():
                    plain.get_parameter(name).data = values.to(site["dtype"])
        return made


def _runs_of(checkpoint: Checkpoint, names: list[str]) -> list[list[str]]:
    runs = [names[:1]]
    for name in names[1:]:
        pair = runs[-1][-1], name
        one_scale = len({checkpoint.tensor_scale(each) for each in pair}) == 1
        if not one_scale or fusing.runs_of([checkpoint.weights[each].matrix for each in pair])[1:]:
            runs.append([])
        runs[-1].append(name)
    return runs


def _replace(model: Any, replacements: Replacements) -> None:
    kinds: dict[type, Any] = {
        Linear: Projection,
        ReorderedLinear: ReorderedProjection,
        Embedding: Lookup,
    }
    for owner, module in replacements.items():
        if module is not None:
            kind = kinds.get(type(module))
            model.set_submodule(owner, kind.adopt(module) if kind else module)
    fused = (owner for owner, each in replacements.items() if isinstance(each, siblings.Sibling))
    for parent in {model.get_submodule(owner.rpartition(".")[0]) for owner in fused}:
        siblings.watch(parent)
    if decoded := [owner for owner, module in replacements.items() if module is None]:
        warnings.warn(
            f"{len(decoded)} modules, such as {decoded[0]}, run on decoded weights: they are not "
            "exactly torch.nn.Linear or torch.nn.Embedding, or are experts that libbq cannot run",
            stacklevel=3,
        )
