"""Predicting a body one stage of joints at a time."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from implicitmotion.attention.block import FeedForward, JointAttention, normalise
from implicitmotion.attention.encoder import JointEmbedding
from implicitmotion.attention.shapes import check_tokens
from implicitmotion.attention.stages import skeleton_stages
from implicitmotion.data import Skeleton


class ProgressiveDecoder(nn.Module):
    """One transformer layer, applied to each stage of joints in turn.

    Stage s takes X_in(s), its joints' histories together with the earlier stages' predictions, through
    self-attention, attention to the context C, the addition of its future dynamics F(s) and a feed-forward
    layer, and predicts X_out(s). `stages` lists each stage's joints, by default `skeleton_stages(skeleton)`.
    With `dynamics=False` there is no F.

    Only a stage's new joints are processed: keys and values are computed once and kept, so all the
    stages together do little more arithmetic than one pass over the body.

    >>> leg = Skeleton(["hip", "knee", "ankle"], [-1, 0, 1])
    >>> decoder = ProgressiveDecoder(leg, features=12, out_features=9, width=16)
    >>> decoder(torch.randn(5, 3, 12), torch.randn(5, 3, 16), torch.randn(5, 3, 9)).shape
    torch.Size([5, 3, 9])
    """

    order: Tensor
    restore: Tensor

    def __init__(
        self,
        skeleton: Skeleton,
        features: int,
        out_features: int,
        *,
        width: int = 64,
        heads: int = 4,
        stages: Sequence[Sequence[int]] | None = None,
        dynamics: bool = True,
    ) -> None:
        super().__init__()
        self.stages = skeleton_stages(skeleton) if stages is None else tuple(map(tuple, stages))
        self.joints, self.features, self.out_features, self.width = (
            len(skeleton),
            features,
            out_features,
            width,
        )
        order = [joint for stage in self.stages for joint in stage]
        if sorted(order) != list(range(self.joints)) or not all(self.stages):
            raise ValueError(
                f"stages must hold each of the joints 0 to {self.joints - 1} exactly once, "
                f"and none may be empty; got {self.stages}"
            )
        self.register_buffer("order", torch.tensor(order), persistent=False)
        self.register_buffer("restore", self.order.argsort(), persistent=False)

        self.self_attention = JointAttention(skeleton, width, heads)
        self.context_attention = JointAttention(skeleton, width, heads)
        self.embedding = JointEmbedding(self.joints, features, width)
        self.dynamics = nn.Linear(out_features, width, bias=False) if dynamics else None
        self.feed_forward = FeedForward(width)
        self.feedback = nn.Linear(out_features, width, bias=False) if len(self.stages) > 1 else None
        self.output = nn.Linear(width, out_features, bias=False)
        with torch.no_grad():
            self.output.weight *= 0.1

    def forward(self, tokens: Tensor, context: Tensor, dynamics: Tensor | None = None) -> Tensor:
        """Histories `(B, J, features)` and C `(B, J, width)` to `(B, J, out_features)`, the shape of F."""
        self._check(tokens, context, dynamics)
        own, across = self.self_attention, self.context_attention
        sizes = [len(stage) for stage in self.stages]

        def by_stage(x: Tensor) -> tuple[Tensor, ...]:
            return x.index_select(1, self.order).split(sizes, dim=1)

        # All that no prediction affects is done for every stage at once.
        inputs = by_stage(self.embedding(tokens) + context)
        recalled = by_stage(self.dynamics(dynamics)) if self.dynamics is not None else None
        context_memory = across.key_value(normalise(context)).to(context.dtype)
        own_bias = own.bias().index_select(2, self.order).index_select(3, self.order).split(sizes, dim=2)
        context_bias = across.bias().index_select(2, self.order).split(sizes, dim=2)

        predictions: list[Tensor] = []
        decoded: list[Tensor] = []
        for stage, x in enumerate(inputs):
            normalised = normalise(x)
            memory = torch.cat([*decoded, own.key_value(normalised)], dim=1)
            x = x + own.read(own.query(normalised), memory, own_bias[stage][..., : memory.shape[1]])
            x = x + across.read(across.query(normalise(x)), context_memory, context_bias[stage])
            if recalled is not None:
                x = x + recalled[stage]
            predictions.append(self.output(x + self.feed_forward(normalise(x))))
            if self.feedback is not None and stage + 1 < len(sizes):
                decoded.append(own.key_value(normalise(inputs[stage] + self.feedback(predictions[-1]))))
        return torch.cat(predictions, dim=1).index_select(1, self.restore)

    def _check(self, tokens: Tensor, context: Tensor, dynamics: Tensor | None) -> None:
        check_tokens("tokens", tokens, self.joints, self.features)
        check_tokens("a context", context, self.joints, self.width)
        if (dynamics is None) != (self.dynamics is None):
            raise ValueError(
                f"this decoder was built with dynamics={self.dynamics is not None}: "
                + ("pass the dictionary's output" if dynamics is None else "pass no dynamics")
            )
        if dynamics is not None:
            check_tokens("dynamics", dynamics, self.joints, self.out_features)
