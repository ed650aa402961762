import pytest
import torch

from implicitmotion.data.rigs import HUMANOID, add_sensor_noise, lose_joints, vary_bodies
from tests.rigs.conventions import animate, build


@pytest.fixture(scope="module")
def windows():
    skeleton, positions = animate("mixamo", frames=20)
    return positions[:, skeleton.indices(build("mixamo")[1])].expand(200, -1, -1, -1)


def seeded():
    return torch.Generator().manual_seed(1)


def limb_lengths(windows):
    ends = [joint for joint, parent in enumerate(HUMANOID.parents) if parent > 0]
    return (windows[:, :, ends] - windows[:, :, [HUMANOID.parents[joint] for joint in ends]]).norm(dim=-1)


def test_bodies_differ_but_limbs_stay_rigid_and_the_hips_keep_their_path(windows):
    varied = vary_bodies(windows, seeded())
    assert 50 < (varied == windows).flatten(1).all(1).sum() < 110
    ratios = limb_lengths(varied) / limb_lengths(windows)
    assert ratios.std(1).max() < 1e-9
    assert ratios.std(0).min() > 0.03
    torch.testing.assert_close(varied[:, :, [1, 4]].mean(2), windows[:, :, [1, 4]].mean(2))
    assert (varied - windows).norm(dim=-1).max() < 50


@pytest.mark.parametrize("augment", [vary_bodies, add_sensor_noise])
def test_augmentation_is_seeded_and_follows_units_and_place(windows, augment):
    torch.testing.assert_close(augment(windows * 10 + 7, seeded()), augment(windows, seeded()) * 10 + 7)
    assert torch.equal(augment(windows, seeded(), share=0), windows)


def test_noise_is_a_few_millimetres_on_some_windows(windows):
    deviation_in_mm = 10 * (add_sensor_noise(windows, seeded()) - windows).flatten(1).std(1)
    noisy = deviation_in_mm[deviation_in_mm > 0]
    assert 30 < len(noisy) < 70
    assert 0.3 < noisy.min() < 1
    assert 5 < noisy.max() < 11


def test_lost_joints_come_as_points_frames_and_limbs_and_the_rest_is_untouched():
    history = torch.randn(2000, 15, 14, 3)
    lossy = lose_joints(history, HUMANOID, seeded(), share=0.5)
    lost = lossy.isnan().all(-1)
    assert torch.equal(lossy[~lost], history[~lost])
    assert 0.35 < lost.any((1, 2)).float().mean() < 0.5
    assert not lost.all((1, 2)).any()
    assert lost.all(2).any()
    left_arm = torch.tensor([name in ("left_elbow", "left_wrist") for name in HUMANOID.names])
    assert (lost == left_arm).all((1, 2)).any()
