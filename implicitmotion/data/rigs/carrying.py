"""Moving the joints that a model does not predict along with those that it does."""

from collections.abc import Sequence

import torch
from torch import Tensor

from implicitmotion.data.rigs.matching import lineage
from implicitmotion.data.skeleton import Skeleton


class Carrier:
    """Keeps each unmatched joint at its last offset from its nearest matched relative.

    That is its nearest matched ancestor, or else the matched joint nearest its root. A tree with no matched
    joint, such as a loose marker, follows whichever is nearest in space.
    """

    def __init__(self, skeleton: Skeleton, matched: Sequence[int]) -> None:
        self.matched = torch.tensor(matched)
        roots = [lineage(skeleton, joint)[-1] for joint in range(len(skeleton))]
        place = {joint: index for index, joint in enumerate(matched)}
        highest = {roots[joint]: place[joint] for joint in reversed(skeleton.order) if joint in place}
        carriers = [-1] * len(skeleton)
        for joint in skeleton.order:
            parent = skeleton.parents[joint]
            carriers[joint] = place.get(joint, carriers[parent] if parent >= 0 else highest.get(joint, -1))
        self._carriers, self._roots = torch.tensor(carriers), torch.tensor(roots)
        self._has_strays = -1 in carriers

    def __call__(self, prediction: Tensor, history: Tensor) -> Tensor:
        """All joints `(B, F, J, 3)` from the matched ones `(B, F, Jm, 3)` and `history` `(B, T, J, 3)`."""
        carriers, offsets = self.attach(history)
        index = carriers[:, None, :, None].expand(-1, prediction.shape[1], -1, 3)
        return prediction.gather(2, index) + offsets[:, None]

    def attach(self, history: Tensor) -> tuple[Tensor, Tensor]:
        """Each joint's carrier `(B, J)`, an index among the matched, and its offset `(B, J, 3)` from it.

        Both come from the last frame in which the joint was seen. If there is none, the offset is NaN.
        """
        frames = torch.arange(history.shape[1], device=history.device)[:, None]
        seen = (history.sum(-1).isfinite() * frames).amax(1)
        windows = torch.arange(len(history), device=history.device)[:, None]
        places = history[windows, seen, torch.arange(history.shape[2], device=history.device)]
        matched = history[:, :, self.matched]
        carriers = self._carriers.to(history.device).expand(len(history), -1)
        if self._has_strays:
            nearest = (places[:, :, None] - matched[windows, seen]).norm(dim=-1).argmin(-1)
            carriers = torch.where(carriers < 0, nearest[:, self._roots], carriers)
        return carriers, places - matched[windows, seen, carriers]
