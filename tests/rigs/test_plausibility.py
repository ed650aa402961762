import torch

from implicitmotion.data import Skeleton
from implicitmotion.data.rigs import bone_length_error, foot_sliding


def test_bone_error_averages_relative_changes_and_skips_empty_bones():
    chain = Skeleton("abcd", [-1, 0, 1, 2])
    pose = torch.tensor([0.0, 0, 2, 6])[None, :, None] * torch.tensor([0.0, 1, 0])
    stretched = torch.tensor([0.0, 0, 3, 6])[None, None, :, None] * torch.tensor([1.0, 0, 0])
    assert bone_length_error(stretched, pose, chain).item() == (0.5 + 0.25) / 2


def test_a_foot_slides_only_while_the_true_one_is_planted():
    along = torch.tensor([0.0, 0, 1])
    truth = torch.tensor([[0.0, 0], [1, 0], [1, 2]])[None, :, :, None] * along
    forecast = torch.tensor([[0.0, 0], [3, 0.5], [3, 4]])[None, :, :, None] * along
    speeds = foot_sliding(forecast, truth, [0, 1], fps=10, planted=1)
    torch.testing.assert_close(speeds, torch.tensor([[[torch.nan, 5], [0, torch.nan]]]), equal_nan=True)
