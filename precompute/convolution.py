"""A convolution with what follows it, on maps of [images, height, width, channels]."""

import torch
from torch import Tensor
from torch.nn import functional as F


def can_fuse(device: torch.device, dtype: torch.dtype) -> bool:
    is_there = device.type == "cpu" and torch.backends.mkldnn.is_available()
    return is_there and (dtype == torch.float32 or torch.ops.mkldnn._is_mkldnn_bf16_supported())


class Convolution:
    """On a processor it calls oneDNN as torch.compile would, with the sum and the ReLU fused."""

    def __init__(self, weight: Tensor, bias: Tensor, stride: int = 1, groups: int = 1) -> None:
        self.weight, self.bias, self.stride = weight.contiguous(memory_format=torch.channels_last), bias, stride
        self.padding, self.groups = weight.shape[-1] // 2, groups
        self.is_fused = can_fuse(weight.device, weight.dtype)
        # The weights' best layout depends on the input's size, so it is kept only for batches of a steady size.
        self.steady_batch = 0
        self._laid_out: dict[torch.Size, Tensor] = {}

    def __call__(self, maps: Tensor, *, relu: bool = True, onto: Tensor | None = None) -> Tensor:
        """With `onto`, the result is added to it before the ReLU, and may overwrite it."""
        return self._apply(maps, self.bias, self.stride, relu, onto)

    def products(self, maps: Tensor) -> Tensor:
        """At every position, without the bias."""
        return self._apply(maps, None, 1, False, None)

    def _apply(self, maps: Tensor, bias: Tensor | None, stride: int, relu: bool, onto: Tensor | None) -> Tensor:
        inputs = maps.contiguous().permute(0, 3, 1, 2)
        if not self.is_fused:
            result = F.conv2d(inputs, self.weight, bias, stride, self.padding, 1, self.groups).permute(0, 2, 3, 1)
            result = result if onto is None else result.add_(onto)
            return result.relu_() if relu else result
        steps = ([self.padding] * 2, [stride] * 2, [1, 1], self.groups)
        if len(inputs) == self.steady_batch and inputs.shape not in self._laid_out:
            self._laid_out[inputs.shape] = torch.ops.mkldnn._reorder_convolution_weight(
                self.weight, *steps, inputs.shape
            )
        arguments = (inputs, self._laid_out.get(inputs.shape, self.weight), bias, *steps)
        activation = "relu" if relu else "none"
        if onto is None:
            return torch.ops.mkldnn._convolution_pointwise(*arguments, activation, [], "").permute(0, 2, 3, 1)
        total = onto.contiguous().permute(0, 3, 1, 2)
        torch.ops.mkldnn._convolution_pointwise_.binary(total, *arguments, "add", 1.0, activation, [], None)
        return total.permute(0, 2, 3, 1)
