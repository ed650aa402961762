"""Filling in the joints that a tracker did not see."""

import torch
from torch import Tensor

# A lost joint coasts for this many frames at most: its last velocity says little beyond that.
_COAST = 3


def fill_gaps(history: Tensor) -> tuple[Tensor, Tensor]:
    """A finite copy of `history` `(B, T, J, 3)`, in which NaN means "not seen", and what was seen `(B, T, J)`.

    A gap is bridged by a straight line. Before its first sighting and after its last, a joint coasts for
    three frames and then rests. One that was never seen follows the mean of the others. The result follows
    rotations, mirrors, shifts and changes of unit, leaves seen joints as they are, and traces.

    >>> history = torch.tensor([0.0, torch.nan, 2.0, torch.nan]).view(1, 4, 1, 1).expand(1, 4, 1, 3)
    >>> fill_gaps(history)[0][0, :, 0, 0]
    tensor([0., 1., 2., 3.])
    """
    frames = history.shape[1]
    seen = ~history.isnan().any(-1)
    known = torch.where(seen[..., None], history, 0)
    time = torch.arange(frames, device=history.device)[:, None]

    # For each frame, the nearest sighting strictly before it (or -1) and strictly after it (or `frames`).
    # ONNX has no running maximum, and torch's reductions are many times quicker on floats than on integers.
    earlier, sightings = (time.mT < time)[..., None].float(), seen[:, None].float()
    before = (sightings * (earlier * (time + 1))).amax(2).long() - 1
    after = frames - (sightings * (earlier.transpose(0, 1) * (frames - time))).amax(2).long()
    nearest = torch.where(before >= 0, before, after).clamp_max(frames - 1)
    # The line runs through the sightings on both sides of a gap, or else the two nearest on one side.
    other = torch.where(after < frames, after, before.gather(1, nearest))
    other = torch.where(before >= 0, other, after.gather(1, nearest))
    other = torch.where((other >= 0) & (other < frames), other, nearest)

    elapsed = torch.where(
        (before >= 0) & (after < frames), time - nearest, (time - nearest).clamp(-_COAST, _COAST)
    )
    share = elapsed.to(history.dtype) / torch.where(other == nearest, 1, other - nearest).to(history.dtype)
    start, end = (known.gather(1, index[..., None].expand_as(known)) for index in (nearest, other))
    filled = torch.where(seen[..., None], known, start + share[..., None] * (end - start))

    ever = seen.any(1)[:, None, :, None]
    mean = filled.sum(2, keepdim=True) / ever.to(history.dtype).sum(2, keepdim=True)
    return torch.where(ever, filled, mean), seen
