"""A bidirectional `nn.GRU`, run faster on a CPU.

torch's own takes each direction alone, and makes and adds a whole weight gradient at every frame. Here both directions
share each call, and the weight gradient is one product over all frames. Inside, tensors are `[T, 2, B, ...]`.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from voxtrain.models.layers import convolve, drop

SHUT = 1e4  # added to the update gate, so that padding leaves the state as it is


def _times(weight: Tensor) -> Callable[[Tensor], Tensor]:
    """`x @ weight.mT` for a few rows. oneDNN repacks its right operand at each call, so that must be the small one."""
    if weight.dtype == torch.bfloat16:
        left = weight.contiguous()
        return lambda x: (left @ x.to(left.dtype).mT).mT
    right = weight.mT.contiguous()
    return lambda x: x.to(right.dtype) @ right


class _Recurrence(torch.autograd.Function):
    """The input's share of the three gates `[T, 2, B, 3H]` to the states `[T, 2, B, H]`, in the precision of `bias`."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        size, times = weight.shape[2], _times(weight)
        states = bias.new_zeros(len(inputs) + 1, *inputs.shape[1:3], size)
        gates, news = bias.new_empty(inputs.shape), torch.empty_like(states[1:])
        for given, own, new, before, after in zip(inputs, gates, news, states, states[1:], strict=False):
            reset, update, recalled = torch.add(bias[:, None], times(before), out=own).chunk(3, -1)
            own[..., : 2 * size].add_(given[..., : 2 * size]).sigmoid_()
            torch.addcmul(given[..., 2 * size :], reset, recalled, out=new).tanh_()
            torch.lerp(new, before, update, out=after)
        ctx.save_for_backward(weight, gates, news, states)
        return states[1:]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, Tensor]:  # type: ignore[override]
        weight, gates, news, states = ctx.saved_tensors
        (reset, update, recalled), times = gates.chunk(3, -1), _times(weight.mT)
        # How a state moves with what goes into each gate.
        of_new = (1 - update) * (1 - news.square())
        of_reset, of_update = of_new * recalled * reset * (1 - reset), (states[:-1] - news) * update * (1 - update)
        dgates = torch.stack([of_reset, of_update, of_new * reset], -2)
        carried = torch.zeros_like(states[0])
        for t in reversed(range(len(grad))):
            carried += grad[t]
            of_new[t].mul_(carried)
            through = times(dgates[t].mul_(carried[..., None, :]).flatten(-2))
            carried.mul_(update[t]).add_(through)
        dbias = dgates.sum((0, 2)).flatten(1)
        rows, before = (x.transpose(0, 1).to(weight.dtype).flatten(1, 2) for x in (dgates.flatten(-2), states[:-1]))
        dweight = rows.mT @ before  # before the next line, since `rows` can be a view of `dgates`
        dgates[..., 2, :] = of_new
        return dgates.flatten(-2), dweight, dbias


def final_states(gru: nn.GRU, x: Tensor, mask: Tensor | None) -> Tensor:
    """`[B, T, C]` to the last layer's last state in each direction, `[B, 2H]`."""
    for layer in range(gru.num_layers):
        both = zip(gru.all_weights[2 * layer], gru.all_weights[2 * layer + 1], strict=True)
        inward, recurrent, inward_bias, recurrent_bias = (torch.stack(pair) for pair in both)  # type: ignore[arg-type]
        x = drop(x, gru.dropout) if layer and gru.training else x
        inputs = convolve(x, inward.flatten(0, 1)[..., None], inward_bias.flatten()).unflatten(2, (2, 3, -1))
        if mask is not None:
            inputs = inputs + (~mask[..., None, None] * torch.tensor([[0.0], [SHUT], [0.0]])).to(inputs.dtype)
        ahead, back = inputs.flatten(3).transpose(0, 1).unbind(2)
        with torch.autocast("cpu", enabled=False):
            states = _Recurrence.apply(
                torch.stack([ahead, back.flip(0)], 1), recurrent.to(inputs.dtype), recurrent_bias
            )
        ahead, back = states.to(inputs.dtype).unbind(1)
        x = torch.cat([ahead, back.flip(0)], -1).transpose(0, 1)
    return torch.cat(states[-1].unbind(), -1)
