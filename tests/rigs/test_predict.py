import pytest
import torch

from implicitmotion.data import Motion, read_motion
from implicitmotion.data.rigs import match_humanoid
from implicitmotion.models.prediction import predict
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
    with pytest.warns(UserWarning, match="calibration pose .* from 0.500 s"):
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
