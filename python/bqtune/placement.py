"""Which device each module goes to, from a `device_map` as Transformers takes it.

A payload is packed for its device, so nothing is offloaded: a module on the CPU runs there.
"""

import copy
import itertools
from collections.abc import Mapping
from typing import Any

import torch

from .canonical import Device
from .siblings import Sibling

DeviceMap = Device | int | Mapping[str, Device | int]

_STRATEGIES = "auto", "balanced", "balanced_low_0", "sequential"


def _device(given: Device | int) -> torch.device:
    """With a GPU's number, since each thread has its own current one."""
    if given in ("disk", "meta"):
        raise ValueError(
            f'the device map puts modules on "{given}", for want of memory if it was inferred; '
            "expected GPUs and the CPU"
        )
    device = torch.device(given)
    return device if device.type == "cpu" else torch.empty(0, device=device).device


def _infer(model: Any, strategy: str, max_memory: Any, sizes: dict[str, int]) -> Any:
    """By accelerate, on a copy whose parameters have only their final sizes in bytes."""
    import accelerate.utils

    blanks: dict[int, Any] = {}
    for name, parameter in model.named_parameters():
        blank = torch.empty(sizes.get(name, parameter.nbytes), dtype=torch.uint8, device="meta")
        blanks[id(parameter)] = torch.nn.Parameter(blank, requires_grad=False)
    blank_model = copy.deepcopy(model, blanks)
    options = {"no_split_module_classes": list(model._no_split_modules or [])}
    if strategy != "sequential":
        max_memory = accelerate.utils.get_balanced_memory(
            blank_model, max_memory, low_zero=strategy == "balanced_low_0", **options
        )
    return accelerate.utils.infer_auto_device_map(blank_model, max_memory, **options)


def _own_tensors(module: torch.nn.Module, name: str) -> list[str]:
    own = itertools.chain(module.named_parameters(name, False), module.named_buffers(name, False))
    return [path for path, _ in own]


class Placement:
    """`sizes` has the bytes of the parameters that are placeholders."""

    def __init__(
        self, model: Any, device_map: DeviceMap, max_memory: Any, sizes: dict[str, int]
    ) -> None:
        if isinstance(device_map, str) and device_map in _STRATEGIES:
            device_map = _infer(model, device_map, max_memory, sizes)
        given = device_map if isinstance(device_map, Mapping) else {"": device_map}
        self.map = {name: _device(device) for name, device in given.items()}
        self.devices = {
            name: self._of_tensor(own[0])
            for name, module in model.named_modules(remove_duplicate=False)
            if (own := _own_tensors(module, name))
        }

    def _of_tensor(self, path: str) -> torch.device:
        name = path
        while name and name not in self.map:
            name = name.rpartition(".")[0]
        if name not in self.map:
            raise ValueError(f'the device map gives no device for "{path}"')
        return self.map[name]

    def apply(self, model: Any) -> None:
        """Moves what is not there yet. Among several devices, inputs then follow their modules."""
        if len(devices := set(self.map.values())) == 1:
            model.to(*devices)
            return
        found: dict[str, set[torch.device]] = {}
        for name, device in self.devices.items():
            model.get_submodule(name)._apply(lambda tensor, to=device: tensor.to(to), False)
            while name:
                found.setdefault(name, set()).add(device)
                name = name.rpartition(".")[0]
        for name, within in found.items():
            follows_parent = isinstance(model.get_submodule(name), Sibling) and (
                found.get(name.rpartition(".")[0]) == within
            )  # with a hook, it would share no product
            if len(within) == 1 and not follows_parent:
                _follow(model, name, *within)
        _follow(model, "", None)
        model.hf_device_map = {
            name: "cpu" if device.type == "cpu" else device.index
            for name, device in self.map.items()
        }


def _follow(model: Any, name: str, device: torch.device | None) -> None:
    """The hook gets its device once it is attached, or it would move each tensor as plain bytes."""
    from accelerate import hooks

    hook = hooks.AlignDevicesHook(
        None, io_same_device=not name, skip_keys=model._skip_keys_device_placement
    )
    hooks.add_hook_to_module(model.get_submodule(name), hook)
    hook.execution_device = device
