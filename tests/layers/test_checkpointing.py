import pytest
import torch
from torch.utils.checkpoint import checkpoint

from implicitmotion import fixed_point
from implicitmotion.backward import IFT, Neumann
from implicitmotion.layers import Dropout


@pytest.mark.parametrize("backward", [IFT(), Neumann(2)], ids=repr)
def test_activation_checkpointing_keeps_the_dropout_masks(backward):
    dropout, weight = Dropout(0.5), (0.1 * torch.randn(8, 8)).requires_grad_()

    def block(z):
        return dropout(z @ weight + 1).tanh()

    def gradient(run):
        torch.manual_seed(1)
        solution = fixed_point(lambda z: run(run(z)), torch.zeros(4, 8), backward=backward)
        return torch.autograd.grad(solution.value.sum(), weight)

    torch.testing.assert_close(gradient(lambda z: checkpoint(block, z, use_reentrant=False)), gradient(block))
