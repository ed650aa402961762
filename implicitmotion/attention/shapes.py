"""The input check that the parts share."""

from torch import Tensor


def check_tokens(name: str, tokens: Tensor, joints: int, features: int) -> None:
    """Raise unless `tokens` is `(B, joints, features)`: broadcasting would let some wrong shapes through."""
    if tokens.shape[1:] != (joints, features):
        raise ValueError(
            f"expected {name} of shape (batch, {joints} joints, {features}), got {tuple(tokens.shape)}"
        )
