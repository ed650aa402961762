"""Moving the joints that a model does not predict along with those that it does."""

from collections.abc import Sequence

import torch
from torch import Tensor

from implicitmotion.data.rigs.chains import lineage
from implicitmotion.data.skeleton import Skeleton


class Carrier:
    """Keeps each unmatched joint at its last offset from its nearest matched relative.

    That is its nearest matched ancestor, or else the matched joint nearest its root. A tree with no matched
    joint, such as a loose marker, follows whichever is nearest in space. A joint that coincides with a
    matched one stays on it, and one that stood exactly still while its relative moved stays where it is. So does
    a loose marker that hardly moved beside it, such as one on a force plate.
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
        self._loose = torch.tensor(carriers) < 0
        self._carriers, self._roots = torch.tensor(carriers), torch.tensor(roots)

    def __call__(self, prediction: Tensor, history: Tensor) -> Tensor:
        """All joints `(B, F, J, 3)` from the matched ones `(B, F, Jm, 3)` and `history` `(B, T, J, 3)`."""
        carriers, offsets, places = self._attach(history)
        index = carriers[:, None, :, None].expand(-1, prediction.shape[1], -1, 3)
        carried = prediction.gather(2, index) + offsets[:, None]
        still = (history == history[:, -1:]).all(3).all(1)
        fixed = still & ~still[:, self.matched].gather(1, carriers)
        if self._loose.any():
            travel = (history - history[:, -1:]).norm(dim=-1).nanmean(1)
            fixed |= self._loose.to(fixed.device) & (
                travel < 0.1 * travel[:, self.matched].gather(1, carriers)
            )
        return torch.where(fixed[:, None, :, None], places[:, None], carried)

    def carriers(self, history: Tensor) -> Tensor:
        """`(B, J)`: the index among the matched joints of the one that carries each joint."""
        return self._attach(history)[0]

    def _attach(self, history: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each joint's carrier `(B, J)`, an index among the matched, its offset from that and its place.

        All come from the last frame in which the joint was seen. If there is none, the offset is NaN.
        """
        frames = torch.arange(history.shape[1], device=history.device)[:, None]
        seen = (history.sum(-1).isfinite() * frames).amax(1)
        windows = torch.arange(len(history), device=history.device)[:, None]
        places = history[windows, seen, torch.arange(history.shape[2], device=history.device)]
        matched = history[:, :, self.matched]
        distances, nearest = (
            (places[:, :, None] - matched[windows, seen]).norm(dim=-1).nan_to_num(torch.inf).min(-1)
        )
        carriers = self._carriers.to(history.device)
        carriers = torch.where(carriers < 0, nearest[:, self._roots], carriers)
        apart = (places != matched[windows, seen, carriers]).any(-1)
        carriers = torch.where(apart & (distances == 0), nearest, carriers)
        return carriers, places - matched[windows, seen, carriers], places
