"""Drawing augmented training batches."""

import torch
from torch import Tensor

from implicitmotion.data import Windows
from implicitmotion.data.rigs import add_sensor_noise, vary_bodies
from implicitmotion.data.rigs.styles import hold_poses, make_gestures, run_in_place
from implicitmotion.models.recipes import Recipe

_SHARE_RETIMED = 0.75


class Sampler:
    """Draws `(history, future)` from `windows` with torch's global generator, as `recipe` says.

    An `equivariant` model sees a mirror image in a swap of left and right alone. Any other also needs the
    reflection, which acts on `angles` as on axial vectors.
    """

    def __init__(
        self, windows: Windows, recipe: Recipe, *, equivariant: bool = True, angles: bool = False
    ) -> None:
        self.windows, self.recipe, self.equivariant = windows, recipe, equivariant
        self.length = windows.past + windows.future
        weights = torch.bincount(windows.action).double()[windows.action] ** -recipe.balance
        self.cumulative = (weights / weights.sum()).cumsum(0)

        # Consecutive windows make up a gap-free stretch, within which a window may be stretched in time.
        order = torch.arange(len(windows), device=windows.starts.device)
        _, counts = torch.unique_consecutive(windows.starts - order, return_counts=True)
        ends = counts.cumsum(0)
        self.first = windows.starts[ends - counts].repeat_interleave(counts)
        self.last = windows.starts[ends - 1].repeat_interleave(counts) + self.length - 1

        self.partners = order.new_tensor(windows.skeleton.mirror)
        self.reflection = windows.frames.new_ones(3)
        sideways = (windows.frames - windows.frames[:, self.partners]).abs().nansum((0, 1))
        if angles and sideways.any():
            self.reflection[1:] = -1  # Both benchmarks' rest poses are symmetric in x.
        elif not equivariant and sideways.any():
            self.reflection[sideways.argmax()] = -1

    def draw(self) -> tuple[Tensor, Tensor]:
        recipe, past = self.recipe, self.windows.past
        index = torch.searchsorted(self.cumulative, self._uniform().double()).clamp_max(len(self.windows) - 1)
        motion = self._cut(index)
        swapped = (self._uniform() < recipe.mirror).nonzero()[:, 0]
        motion[swapped] = motion[swapped][:, :, self.partners] * self.reflection
        if recipe.blend:
            share = self._uniform() * recipe.blend * (self._uniform() < recipe.blend_share)
            other = _aligned(motion.roll(1, 0), motion, past - 1) if self.equivariant else motion.roll(1, 0)
            motion = motion.lerp(other, share.view(-1, 1, 1, 1).to(motion.dtype))
        if recipe.gestures:
            motion = make_gestures(motion, share=recipe.gestures)
        if recipe.holds:
            motion = hold_poses(motion, share=recipe.holds)
        if recipe.in_place:
            motion = run_in_place(motion, share=recipe.in_place)
        if recipe.other_bodies:
            motion = vary_bodies(motion, share=recipe.other_bodies)
        history = motion[:, :past]
        if recipe.noise:
            history = add_sensor_noise(history, share=recipe.noise, level=recipe.noise_level)
        return history.contiguous(), motion[:, past:]

    def _cut(self, index: Tensor) -> Tensor:
        """These windows, some faster or slower and some backwards."""
        first, last = self.first[index, None], self.last[index, None]
        change = (2 * self._uniform() - 1) * self.recipe.speed_change * (self._uniform() < _SHARE_RETIMED)
        rate = torch.minimum(change.double().exp()[:, None], (last - first).double() / (self.length - 1))
        start = torch.minimum(self.windows.starts[index, None].double(), last - rate * (self.length - 1))
        times = start + rate * torch.arange(self.length, device=index.device)
        times = torch.where(self._uniform()[:, None] < self.recipe.reverse, times.flip(1), times)

        # Cubic, as linear interpolation would put kinks in the accelerations that the model reads.
        below, t = times.floor().long(), times.frac().to(self.windows.frames.dtype)
        weights = (
            -t * (t - 1) * (t - 2) / 6,
            (t + 1) * (t - 1) * (t - 2) / 2,
            -(t + 1) * t * (t - 2) / 2,
            (t + 1) * t * (t - 1) / 6,
        )
        rows = (below[..., None] + torch.arange(-1, 3, device=index.device)).clamp(
            first[..., None], last[..., None]
        )
        frames = self.windows.frames
        mixed = torch.nn.functional.embedding_bag(
            rows.view(-1, 4),
            frames.flatten(1),
            per_sample_weights=torch.stack(weights, -1).view(-1, 4),
            mode="sum",
        )
        return mixed.view(*times.shape, *frames.shape[1:])

    def _uniform(self) -> Tensor:
        return torch.rand(self.recipe.batch, device=self.windows.frames.device)


def _aligned(motion: Tensor, target: Tensor, frame: int) -> Tensor:
    """`motion` moved rigidly so that its pose at `frame` fits `target`'s (Kabsch's rotation).

    Bodies that face different ways would shrink when blended.
    """
    centre = target[:, frame, None].mean(2, keepdim=True)
    motion = motion - motion[:, frame, None].mean(2, keepdim=True)
    left, _, right = torch.linalg.svd(motion[:, frame].mT @ (target[:, frame] - centre[:, 0]))
    left[..., 2] *= torch.linalg.det(left @ right)[:, None]
    return (motion.flatten(1, 2) @ (left @ right)).view_as(motion) + centre
