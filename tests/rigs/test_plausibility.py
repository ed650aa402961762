import torch

from implicitmotion.data import Skeleton
from implicitmotion.data.rigs import bone_length_error, foot_sliding


def test_bone_error_averages_relative_changes_and_skips_empty_bones():
    chain = Skeleton("abcd", [-1, 0, 1, 2])
    pose = torch.tensor([0.0, 0, 2, 6])[None, :, None] * torch.tensor([0.0, 1, 0])
    stretched = torch.tensor([0.0, 0, 3, 6])[None, None, :, None] * torch.tensor([1.0, 0, 0])
    assert bone_length_error(stretched, pose, chain).item() == (0.5 + 0.25) / 2


def test_only_frames_without_a_planted_foot_slide():
    feet = torch.tensor([[0.0, 0], [1, 0], [1, 2], [2, 5]])[None, :, :, None] * torch.tensor([0.0, 0, 1])
    assert foot_sliding(feet, [0, 1], fps=10).tolist() == [[0, 0, 10]]
