"""Training windows as other rigs and noisier sensors would have recorded them."""

import torch
from torch import Tensor

from implicitmotion.data.rigs.humanoid import (
    ANKLES,
    ELBOWS,
    HEAD,
    HIPS,
    KNEES,
    PELVIS,
    SHOULDERS,
    WRISTS,
    check_windows,
)
from implicitmotion.data.skeleton import Skeleton

# Each trait is drawn evenly from its range. Factors multiply a length.
_FACTORS = {
    "thigh": (0.9, 1.1),
    "shin": (0.9, 1.1),
    "upper_arm": (0.75, 1.15),
    "forearm": (0.6, 1.15),
    "hip_width": (0.8, 1.35),
    "shoulder_width": (0.65, 1.2),
    "trunk": (0.72, 1.15),
    "neck": (0.7, 1.5),
    "pelvis": (-0.4, 1.2),  # of the step from between the hips; many rigs put the pelvis right there
    "shrug": (0.3, 1.0),  # of the shoulders' movement against the head; many rigs have stiff collars
}
# Shifts are in trunk lengths, and the turns of the limbs' rest pose in radians.
_SHIFTS = {"pelvis_up": 0.05, "pelvis_forward": 0.05, "chest_forward": 0.08, "head_forward": 0.12}
_TURNS = {"leg_out": 0.06, "leg_forward": 0.05, "arm_out": 0.2, "arm_forward": 0.15}
_RANGES = _FACTORS | {name: (-limit, limit) for name, limit in (_SHIFTS | _TURNS).items()}
_LIMB_STARTS, _LIMB_ENDS = HIPS + SHOULDERS + KNEES + ELBOWS, KNEES + ELBOWS + ANKLES + WRISTS


def vary_bodies(windows: Tensor, generator: torch.Generator | None = None, *, share: float = 0.6) -> Tensor:
    """The same movements `(B, T, 14, 3)` on random `HUMANOID` bodies.

    About `share` of the windows get other proportions, another rest pose, and the pelvis, hips, shoulders
    and head where another rig might put them. Rigid limbs stay rigid, and the hips keep their path.

    >>> vary_bodies(torch.randn(4, 45, 14, 3), torch.Generator().manual_seed(0)).shape
    torch.Size([4, 45, 14, 3])
    """
    check_windows(windows)
    varied = (_uniform(windows, generator, len(windows)) < share).nonzero()[:, 0]
    low, high = windows.new_tensor(list(_RANGES.values())).T
    draws = torch.lerp(low, high, _uniform(windows, generator, len(varied), len(_RANGES)))
    traits = dict(zip(_RANGES, draws.T[..., None, None], strict=True))
    # Joints first and time last, so that every step below runs along whole rows.
    joints = windows[varied].permute(2, 0, 3, 1).contiguous()
    return windows.index_copy(0, varied, _rebuild(joints, traits).permute(1, 3, 0, 2))


def add_sensor_noise(
    history: Tensor, generator: torch.Generator | None = None, *, share: float = 0.25, level: float = 0.02
) -> Tensor:
    """`history` `(B, T, J, 3)` with Gaussian jitter on about `share` of its windows.

    A window's deviation lies between `level` / 20 and `level` times the body's radius, evenly on a log scale:
    by default 0.5 to 10 mm on an adult.
    """
    noisy = (_uniform(history, generator, len(history)) < share).nonzero()[:, 0]
    pose = history[noisy, -1:]
    radius = (pose - pose.mean(2, keepdim=True)).norm(dim=-1, keepdim=True).mean(2, keepdim=True)
    deviation = radius * level / 20 ** _uniform(history, generator, len(noisy), 1, 1, 1)
    device = generator.device if generator else history.device
    noise = torch.randn(len(noisy), *history.shape[1:], generator=generator, device=device)
    return history.index_add(0, noisy, deviation * noise.to(history))


def lose_joints(
    history: Tensor, skeleton: Skeleton, generator: torch.Generator | None = None, *, share: float = 0.2
) -> Tensor:
    """`history` `(B, T, J, 3)` with NaN where a tracker might have lost sight, in about `share` of its windows.

    Of those, 70% lose up to 30% of their points at random, 20% some whole frames, 20% some joints for a
    stretch, and 30% a limb for a stretch. Half of all stretches last throughout. No window loses everything.
    """
    chosen = (_uniform(history, generator, len(history)) < share).nonzero()[:, 0]
    count, (frames, joints) = len(chosen), history.shape[1:3]

    def draw(frames: int = 1, joints: int = 1) -> Tensor:
        return _uniform(history, generator, count, frames, joints)

    def stretch(joints: int) -> Tensor:
        time = torch.linspace(0, 1, frames).to(history)[:, None]
        return (draw(1, joints) < 0.5) | ((time - draw(1, joints)).abs() < 0.5 * draw(1, joints))

    # A limb is a joint, other than a root, with all that hangs from it.
    below = torch.eye(joints, dtype=torch.bool, device=history.device)
    for joint in reversed(skeleton.order):
        if (parent := skeleton.parents[joint]) >= 0 and skeleton.parents[parent] >= 0:
            below[parent] |= below[joint]
    lost = (draw() < 0.7) & (draw(frames, joints) < 0.3 * draw())
    lost |= (draw() < 0.2) & (draw(frames) < 0.3 * draw())
    lost |= (draw() < 0.2) & (draw(1, joints) < 0.15) & stretch(joints)
    lost |= (draw() < 0.3) & below[draw(1, joints).argmax(-1)] & stretch(1)
    lost &= ~lost.all((1, 2), keepdim=True)
    return history.index_copy(0, chosen, history[chosen].masked_fill(lost[..., None], torch.nan))


def _uniform(like: Tensor, generator: torch.Generator | None, *shape: int) -> Tensor:
    return torch.rand(shape, generator=generator, device=generator.device if generator else like.device).to(
        like
    )


def _length(vectors: Tensor) -> Tensor:
    return vectors.square().sum(-2, keepdim=True).sqrt_().clamp_min_(1e-12)


def _rebuild(joints: Tensor, traits: dict[str, Tensor]) -> Tensor:
    """Joints `(14, B, 3, T)` of the bodies with these traits `(B, 1, 1)`."""
    (left_hip, right_hip), (left_shoulder, right_shoulder) = joints[HIPS], joints[SHOULDERS]
    seat, chest = (left_hip + right_hip) / 2, (left_shoulder + right_shoulder) / 2
    trunk = chest - seat
    half_widths = torch.stack([left_hip - seat, left_shoulder - chest])
    left = half_widths / _length(half_widths)  # at the hips and at the shoulders
    forward = torch.linalg.cross(left, trunk[None], dim=2)  # about a trunk long

    new = torch.empty_like(joints)
    new[PELVIS] = (
        seat
        + traits["pelvis"] * (joints[PELVIS] - seat)
        + traits["pelvis_up"] * trunk
        + traits["pelvis_forward"] * forward[0]
    )
    up = trunk / _length(trunk)
    neck = joints[HEAD] - chest
    height = (neck * up).sum(1, keepdim=True)
    shrug = (1 - traits["shrug"]) * (height - height.mean(2, keepdim=True)) * up
    new_chest = seat + traits["trunk"] * trunk + traits["chest_forward"] * forward[1] + shrug
    new[HEAD] = new_chest + traits["neck"] * (neck - shrug) + traits["head_forward"] * forward[1]

    def per_limb(*names: str) -> Tensor:
        return torch.stack([traits[name] for name in names]).unflatten(0, (-1, 2, 1))

    # From here on the axes are (upper or lower bone, leg or arm, left or right, B, 3, T).
    sides = joints.new_tensor([1, -1]).view(2, 1, 1, 1)
    left, forward = left[:, None], (forward / _length(trunk))[:, None]
    bones = (joints[_LIMB_ENDS] - joints[_LIMB_STARTS]).unflatten(0, (2, 2, 2))
    lengths = _length(bones)
    turn = sides * per_limb("leg_out", "arm_out") * left + per_limb("leg_forward", "arm_forward") * forward
    bones = torch.addcmul(bones, lengths, turn)
    bones *= lengths * per_limb("thigh", "upper_arm", "shin", "forearm") / _length(bones)
    spread = sides * per_limb("hip_width", "shoulder_width")[0] * half_widths[:, None]
    starts = torch.stack([seat, new_chest])[:, None] + spread
    new[HIPS + SHOULDERS] = starts.flatten(0, 1)
    bones[0] += starts
    bones[1] += bones[0]
    new[_LIMB_ENDS] = bones.flatten(0, 2)
    return new
