import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from implicitmotion.data import Skeleton
from implicitmotion.data.rigs import HUMANOID
from implicitmotion.models.retarget import Retarget
from tests.rigs.conventions import CONVENTIONS, animate
from tests.rigs.models import Drift, bone_lengths, forecast


@pytest.mark.parametrize("convention", CONVENTIONS)
def test_every_bone_keeps_its_length_and_true_joints_give_the_true_pose(convention):
    skeleton, positions = animate(convention, frames=45)
    history, truth = positions[None].split([15, 30], dim=1)
    retarget = Retarget(Drift(), skeleton, 30)
    posed = retarget.from_model(truth[:, :, retarget.matched], history)
    assert (posed - truth)[:, :, retarget.matched].norm(dim=-1).mean() < 2.5  # cm, of about 50 travelled
    for positions in (posed, forecast(Drift(), skeleton, 30, history)):
        expected = bone_lengths(history[:, -1:], skeleton).expand(1, 30, -1)
        torch.testing.assert_close(bone_lengths(positions, skeleton), expected)


def test_a_rigid_turn_of_the_matched_joints_turns_fingers_and_toes_too():
    skeleton, positions = animate("mixamo", frames=15)
    turn = torch.linalg.matrix_exp(torch.tensor([[0, -1, 2], [1, 0, -0.5], [-2, 0.5, 0]]).double())
    truth = (positions[-1] @ turn + 30).expand(1, 30, -1, -1)
    retarget = Retarget(Drift(), skeleton, 30)
    torch.testing.assert_close(retarget.from_model(truth[:, :, retarget.matched], positions[None]), truth)


def test_helpers_above_the_pelvis_follow_it_without_swinging():
    skeleton, positions = animate("unreal", frames=15)
    moved = forecast(Drift(), skeleton, 30, positions[None])[0] - positions[-1]
    root, pelvis, helper = skeleton.indices(["root", "pelvis", "ik_foot_l"])
    torch.testing.assert_close(moved[:, root], moved[:, pelvis])
    torch.testing.assert_close(moved[:, helper], moved[:, pelvis])


@given(st.integers(0, 1000), st.sampled_from([24, 30, 120]), st.sampled_from([0.01, 1, 25.4]))
def test_forecasts_follow_rotations_mirrors_shifts_and_units(seed, fps, scale):
    skeleton, positions = animate("genesis", frames=60, fps=fps, seed=seed)
    axes = torch.linalg.qr(torch.randn(3, 3, generator=torch.Generator().manual_seed(seed)).double()).Q
    axes = axes * scale * (-1) ** seed
    moved = forecast(Drift(), skeleton, fps, positions[None] @ axes + 7)
    torch.testing.assert_close(moved, forecast(Drift(), skeleton, fps, positions[None]) @ axes + 7)


@pytest.mark.parametrize(
    ("fps", "past", "future"),
    [(120, 57, 120), (1 / 0.008333, 57, 120), (24, 13, 24), (29.97, 15, 30), (50, 25, 50), (10, 6, 10)],
)
def test_resampling_is_exact_for_cubic_paths(fps, past, future):
    point = Skeleton(["point"], [-1])
    retarget = Retarget(Drift(point), point, fps)
    assert (retarget.past, retarget.future) == (past, future)

    def path(first, last, rate):
        t = torch.arange(first, last + 1, dtype=torch.float64) / rate
        return torch.stack([t, t**2, t**3], -1)[None, :, None]

    history = path(1 - past, 0, fps)
    close = {"rtol": 1e-3 if fps > 120 else 1e-9, "atol": 1e-9}
    torch.testing.assert_close(retarget.to_model(history), path(-14, 0, 30), **close)
    torch.testing.assert_close(retarget.from_model(path(1, 30, 30), history), path(1, future, fps), **close)


def test_a_models_own_rig_and_an_unknown_rate_pass_straight_through():
    skeleton, positions = animate("daz", frames=15)
    retarget = Retarget(Drift(skeleton, fps=None), skeleton, 120)
    history, prediction = positions[None], torch.randn(1, 30, len(skeleton), 3)
    assert retarget.to_model(history) is history
    assert retarget.from_model(prediction, history) is prediction


def test_the_humanoids_own_rig_keeps_its_lengths():
    history = torch.randn(3, 15, 14, 3).double()
    lengths = bone_lengths(forecast(Drift(), HUMANOID, 30, history), HUMANOID)
    torch.testing.assert_close(lengths, bone_lengths(history[:, -1:], HUMANOID).expand_as(lengths))


def test_a_model_of_some_joints_carries_the_others():
    rig = Skeleton(["top", "a", "b", "tip", "marker"], [-1, 0, 1, 2, -1])
    history = torch.randn(1, 15, 5, 3).double()
    history[:, :, 4] = history[:, :, 2] + 0.01
    model = Drift(rig.subset(["b", "a"]))
    moved = forecast(model, rig, 30, history) - history[:, -1:]
    own = model(history[:, :, [2, 1]]).positions - history[:, -1:, [2, 1]]
    torch.testing.assert_close(moved, own[:, :, [1, 1, 0, 0, 0]])


@pytest.mark.parametrize("has_tree", [True, False])
def test_gaps_in_unmatched_joints_do_not_spread(has_tree):
    skeleton, positions = animate("mixamo", frames=15)
    skeleton = skeleton if has_tree else Skeleton(skeleton.names, [-1] * len(skeleton))
    spine, thumb = skeleton.indices(["mixamorig:Spine2", "mixamorig:LeftHandThumb1"])
    gappy = positions.clone()
    gappy[-2:, spine] = gappy[:, thumb] = torch.nan
    whole, patched = forecast(Drift(), skeleton, 30, torch.stack([positions, gappy]))
    assert patched.isnan().any(-1).any(0).nonzero().tolist() == [[thumb]]
    assert (patched - whole).nan_to_num().norm(dim=-1).mean() < 1
    torch.testing.assert_close(whole, forecast(Drift(), skeleton, 30, positions[None])[0])


def test_constant_joints_stay_put_and_coincident_ones_stay_together():
    rig = Skeleton(["pinned", "a", "twin", "b"], [-1, 0, 1, 2])
    history = torch.randn(1, 15, 4, 3).double()
    history[:, :, 0], history[:, :, 2] = 5.0, history[:, :, 3]
    positions = forecast(Drift(rig.subset(["a", "b"])), rig, 30, history)
    assert (positions[:, :, 0] == 5).all()
    assert torch.equal(positions[:, :, 2], positions[:, :, 3])


@pytest.mark.parametrize("shape", [(0, 15, 14, 3), (2, 15, 14, 3)])
def test_an_empty_batch_and_a_collapsed_body_pass_through(shape):
    history = torch.full(shape, 3.0, dtype=torch.float64)
    torch.testing.assert_close(
        forecast(Drift(), HUMANOID, 24, history), history[:, :1].expand(-1, 24, -1, -1)
    )
