"""A second torch device for machines with no GPU.

It computes on the CPU, but keeps CUDA's rules: an operation refuses tensors from two
devices, and NumPy refuses its tensors. It cannot show a GPU's rounding or its speed.
"""

from contextlib import contextmanager
from functools import cache

import torch
import torch._lazy.ts_backend
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

# Every build of torch knows this type of device. Only its name is used here.
DEVICE = torch.device("lazy:0")
aten = torch.ops.aten
# CUDA lets these take indices from the CPU.
INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)


class Remote(torch.Tensor):
    """A tensor on the second device, whose values are in `local`."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, local):
        layout = {"strides": local.stride(), "storage_offset": local.storage_offset()}
        with torch.inference_mode(local.is_inference()):
            remote = torch.Tensor._make_wrapper_subclass(
                cls, local.shape, dtype=local.dtype, device=DEVICE, **layout
            )
        remote.local = local
        return remote

    @classmethod
    def __torch_dispatch__(cls, *_, **__):
        raise RuntimeError("the second device is gone")

    def tolist(self):
        return self.local.tolist()


class Backend(TorchDispatchMode):
    def __init__(self, has_float64):
        super().__init__()
        self.has_float64 = has_float64

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs, kind = dict(kwargs or {}), operation.overloadpacket
        if kind in (aten.to, aten.type_as):
            with self:
                return operation.decompose(*args, **kwargs)
        tensors = [
            each for each in tree_leaves((args, kwargs)) if torch.is_tensor(each)
        ]
        is_remote = any(isinstance(each, Remote) for each in tensors)
        if kind in INDEXING:
            tensors = [args[0], *filter(torch.is_tensor, args[2:3])]
        is_mixed = is_remote and any(each.ndim and each.is_cpu for each in tensors)
        if is_mixed and kind != aten.copy_:
            raise RuntimeError(f"{operation} got tensors on two devices")
        if (target := kwargs.get("device")) is not None:
            is_remote = target.type == DEVICE.type
            kwargs["device"] = "cpu" if is_remote else target
        given = tree_map_only(Remote, lambda each: each.local, (args, kwargs))
        result = operation(*given[0], **given[1])
        if args and torch.is_tensor(result) and operation._schema.is_mutable:
            return kwargs.get("out", args[0])
        return tree_map_only(torch.Tensor, self.moved, result) if is_remote else result

    def moved(self, local):
        if local.dtype == torch.float64 and not self.has_float64:
            raise TypeError("this device has no float64")
        return Remote(local)


@contextmanager
def second_device(has_float64=True):
    _register()
    # Otherwise `torch.tensor` would move its data where the backend cannot see it.
    torch._C._set_only_lift_cpu_tensors(True)
    try:
        with Backend(has_float64):
            yield DEVICE
    finally:
        torch._C._set_only_lift_cpu_tensors(False)


_register = cache(torch._lazy.ts_backend.init)
