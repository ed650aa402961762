import pytest
import torch

from implicitmotion.data import Motion, read_motion
from implicitmotion.data.bodies import CMU
from implicitmotion.data.rigs import match_humanoid, turn
from implicitmotion.models import Forecast, load
from implicitmotion.models.prediction import forecast_clip, predict
from tests.rigs.conventions import animate
from tests.rigs.models import Drift


def glide(fps=60, frames=180):
    """A frozen pose at constant velocity, which `Drift` forecasts exactly."""
    skeleton, pose = animate("unreal", frames=1)
    return Motion(pose + torch.arange(frames)[:, None, None] * torch.tensor([1.0, 0, 2]), fps, skeleton, "cm")


@pytest.mark.parametrize("fps", [24, 30, 60, 100])
def test_the_forecast_continues_the_clip_from_the_chosen_moment(fps):
    clip, model = glide(fps, 3 * fps), Drift()
    forecast = predict(model, clip, at=1.0)
    assert (forecast.skeleton, forecast.fps, forecast.units) == (clip.skeleton, fps, "cm")
    torch.testing.assert_close(forecast.positions, clip.positions[fps : 2 * fps])
    torch.testing.assert_close(predict(model, clip.crop(0, fps)).positions, forecast.positions)
    assert model.training


@pytest.mark.parametrize(
    ("at", "message"),
    [
        (0.2, "needs 29 frames .* later moment"),
        (3.5, "0 to 3.000 s"),
        (-1, "0 to 3.000 s"),
        (torch.nan, "at nan"),
    ],
)
def test_an_impossible_moment_is_explained(at, message):
    with pytest.raises(ValueError, match=message):
        predict(Drift(), glide(), at)


def test_a_calibration_pose_in_the_history_is_pointed_out():
    clip = glide()
    clip.positions[0] += 100
    with pytest.warns(UserWarning, match=r"calibration pose .* from 0.500 s"):
        predict(Drift(), clip, at=29 / 60)


def test_a_model_of_angles_is_refused_for_positions():
    model = Drift()
    model.units = "rad"
    with pytest.raises(ValueError, match="joint angles"):
        predict(model, glide())


def test_only_gaps_in_the_history_of_matched_joints_block_a_forecast():
    clip = glide()
    clip.positions[155:175, clip.skeleton.indices(["calf_l", "ball_r"])] = torch.nan
    with pytest.raises(ValueError, match="gaps in calf_l, which"):
        predict(Drift(), clip)
    assert predict(Drift(), clip, at=2).positions.isfinite().all()


@pytest.mark.parametrize(
    ("name", "joints"),
    [
        ("02_01.amc", "root lhipjoint lfemur ltibia upperneck lclavicle lhumerus lwrist"),
        ("02_01.bvh", "Hips LeftUpLeg LeftLeg LeftFoot Head LeftArm LeftForeArm LeftHand"),
        ("10_03.bvh", "hip lThigh lShin lFoot head lShldr lForeArm lHand"),
        ("example.bvh", "Hips LeftUpLeg LeftLowLeg LeftFoot Head LeftUpArm LeftLowArm LeftHand"),
        ("jumping_jacks.bvh", "Hips LeftHip LeftKnee LeftAnkle Head LeftShoulder LeftElbow LeftWrist"),
        ("run.bvh", "Hips LeftUpLeg LeftLeg LeftFoot Head LeftArm LeftForeArm LeftHand"),
        ("tpose.bvh", "root upperleg01.L lowerleg01.L foot.L head upperarm01.L lowerarm01.L wrist.L"),
        ("walk1.bvh", "Hips UpLeg_L LoLeg_L Foot_L Head UpArm_L LoArm_L Hand_L"),
    ],
)
def test_real_rigs_match(real_data, name, joints):
    skeleton = read_motion(real_data / "formats" / name, fps=120).skeleton
    matched = [skeleton.names[joint].removeprefix("Character1_") for joint in match_humanoid(skeleton)]
    assert matched[:4] + matched[7:11] == joints.split()


@pytest.mark.parametrize("lost", [slice(160, 175), slice(172, 180), slice(140, 155)])
def test_a_short_gap_is_bridged_with_a_note_and_without_a_look_ahead(lost):
    clip = glide(frames=240)
    truth = clip.positions[180:].clone()
    clip.positions[lost, clip.skeleton.indices(["calf_l"])] = torch.nan
    clip.positions[180:] = 0
    with pytest.warns(UserWarning, match="gaps of up to 0.25 s in calf_l, which were bridged"):
        torch.testing.assert_close(predict(Drift(), clip, at=3).positions, truth)


@pytest.mark.parametrize(("fps", "seconds"), [(30, 0.5), (30, 2.5), (100, 0.25), (100, 2), (24, 3)])
def test_a_forecast_has_the_length_asked_for(fps, seconds):
    clip = glide(fps, 4 * fps)
    forecast = predict(Drift(), clip, at=1, seconds=seconds)
    torch.testing.assert_close(forecast.positions, clip.positions[fps : fps + round(seconds * fps)])


@pytest.mark.parametrize(
    "options", [{"seconds": 0}, {"seconds": 1e9}, {"seconds": torch.nan}, {"samples": 3}, {"up": "w"}]
)
def test_impossible_options_are_refused(options):
    with pytest.raises(ValueError, match=r"expected|no samples"):
        predict(Drift(), glide(), **options)


class Unsure(Drift):
    """Drifts as the joints that it sees do, with a radius of the frame's number and samples that veer off."""

    code_size, handles_missing = 3, True

    def forward(self, history, codes=None):
        ahead = torch.arange(1, 31).double().view(30, 1, 1)
        now = torch.where(history[:, -1:].isnan(), history[:, -1:].nanmean(2, keepdim=True), history[:, -1:])
        positions = now + ahead * (history[:, -1:] - history[:, :1]).nanmean(2, keepdim=True) / 14
        samples = None if codes is None else positions[:, None] + ahead * codes[:, :, None, None]
        return Forecast(positions, radius=ahead[..., 0].expand(len(history), 30, 14), samples=samples)


def test_samples_differ_and_repeat_with_their_seed():
    first, again, other = (
        predict(Unsure(), glide(), seconds=1.5, samples=3, seed=seed) for seed in (1, 1, 2)
    )
    assert [len(sample) for sample in first] == [90] * 3
    assert torch.equal(first[2].positions, again[2].positions)
    assert len({sample.positions.sum().item() for sample in first + other}) == 6


def test_the_radius_reaches_every_point_and_ends_with_the_models_horizon():
    clip = glide()
    radius = forecast_clip(Unsure(), clip, seconds=1.5).radius
    expected = torch.arange(1, 91).double().div(2).masked_fill(torch.arange(90) >= 60, torch.nan)
    torch.testing.assert_close(radius, expected[:, None].expand(-1, len(clip.skeleton)), equal_nan=True)


def test_a_model_that_handles_gaps_gets_the_long_ones():
    clip = glide()
    clip.positions[100:, clip.skeleton.indices(["hand_l"])] = torch.nan
    with pytest.warns(UserWarning, match="long gaps in hand_l"):
        assert predict(Unsure(), clip).positions.isfinite().all()


def test_a_model_with_an_up_axis_gets_the_clip_turned_and_turned_back():
    class Rising(Drift):
        def forward(self, history):
            return Forecast(history[:, -1:].expand(-1, 30, -1, -1) + torch.tensor([0, 1, 0]))

    model, clip = Rising(), glide()
    model.up_axis = "+y"
    z_up = Motion(clip.positions @ turn("y", "z"), clip.fps, clip.skeleton)
    with pytest.warns(UserWarning, match=r"stands along \+z"):
        rise = predict(model, z_up).positions[-1] - z_up.positions[-1]
    torch.testing.assert_close(rise, torch.tensor([0, 0, 1.0]).double().expand_as(rise))
    model = Rising(clip.skeleton.subset([1, 2]))
    model.up_axis = "+y"
    with pytest.raises(ValueError, match="--up"):
        predict(model, z_up.subset([1, 2]))


def test_the_cmu_model_takes_its_benchmarks_clips_and_refuses_a_moving_root():
    positions = torch.randn(1, 38, 3) * 300 + torch.randn(40, 38, 3).cumsum(0)
    positions[:, [0, 1, 2, 7, 8, 13]] = positions[0, [0, 1, 2, 7, 8, 13]]
    assert len(predict(load("cmu"), Motion(positions, 60, CMU.skeleton))) == 25
    with pytest.raises(ValueError, match=r"hips move.*humanoid"):
        predict(load("cmu"), Motion(positions + torch.arange(40)[:, None, None], 60, CMU.skeleton))
