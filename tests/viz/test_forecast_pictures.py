import numpy as np
import pytest
import torch
from PIL import Image, ImageColor

from implicitmotion.data import Motion, Skeleton, read_motion
from implicitmotion.viz import Moment, Viewer, write_forecast
from implicitmotion.viz.scene import COLOURS, SAMPLE_COLOUR
from tests.rigs.conventions import animate

MARKUP = "</script><b>bold</b> & $x_$ <!--"


@pytest.fixture(scope="module")
def tracks():
    skeleton, positions = animate("unreal", frames=18)
    skeleton = Skeleton([MARKUP if name == "ball_l" else name for name in skeleton.names], skeleton.parents)
    positions[2, -1] = torch.nan
    parts = positions[:6], positions[6:] + torch.tensor([30, 0, 0]), positions[6:15]
    return [Motion(part, 30, skeleton) for part in parts]


def colours_in(image):
    pixels = np.asarray(image.convert("RGB")).astype(int)
    near = {name: np.abs(pixels - ImageColor.getrgb(colour)).max(-1) < 12 for name, colour in COLOURS.items()}
    return {name for name, found in near.items() if found[image.height // 4 : -image.height // 8].sum() > 150}


def test_the_strip_shows_all_three_tracks(tracks, tmp_path):
    write_forecast(tmp_path / "strip.PNG", *tracks, title=MARKUP)
    with Image.open(tmp_path / "strip.PNG") as image:
        assert colours_in(image) == set(COLOURS)


def test_a_picture_draws_the_samples(tracks, tmp_path):
    sample = Motion(tracks[1].positions + torch.tensor([60, 0, 0]), 30, tracks[1].skeleton)
    yellow = []
    for samples in ([], [sample]):
        Viewer([Moment(*tracks, samples=samples)]).save(tmp_path / "strip.png")
        with Image.open(tmp_path / "strip.png") as image:
            yellow.append(
                (np.abs(np.asarray(image)[..., :3] - ImageColor.getrgb(SAMPLE_COLOUR)).max(-1) < 25).sum()
            )
    assert yellow[1] > yellow[0] + 100


def test_the_gif_goes_from_observed_to_forecast_in_real_time(tracks, tmp_path):
    write_forecast(tmp_path / "a.gif", *tracks)
    with Image.open(tmp_path / "a.gif") as image:
        assert image.n_frames * image.info["duration"] == 600
        assert colours_in(image) == {"observed"}
        image.seek(8)
        assert colours_in(image) == {"forecast", "truth"}


@pytest.mark.parametrize("extension", ["html", "gif", "png", "npz", "csv", "bvh"])
def test_even_one_still_marker_can_be_written(tmp_path, extension):
    still = Motion(torch.ones(2, 1, 3), 10, Skeleton(["marker"], [-1]))
    write_forecast(tmp_path / f"a.{extension}", still, still)
    assert [path.name for path in tmp_path.iterdir()] == [f"a.{extension}"]
    if extension in ("npz", "csv", "bvh"):
        assert torch.equal(read_motion(tmp_path / f"a.{extension}").positions[:, :1], still.positions)


def test_mistakes_are_explained(tracks, tmp_path):
    with pytest.raises(ValueError, match=r"extensions \.html"):
        write_forecast(tmp_path / "a.mp4", *tracks)
    with pytest.raises(ValueError, match="forecast has 2 joints"):
        write_forecast(tmp_path / "a.png", tracks[0], tracks[1].subset([0, 1]))
    with pytest.raises(ValueError, match=r"radius of shape \(12,\)"):
        Moment(*tracks, radius=torch.ones(12))
    with pytest.raises(ValueError, match="sample has 9 frames"):
        Moment(*tracks, samples=[tracks[2]])
    with pytest.raises(ValueError, match="truth is in m; expected the observed motion's cm"):
        Moment(
            *(
                Motion(part.positions, 30, part.skeleton, unit)
                for part, unit in zip(tracks, ["cm", None, "m"], strict=True)
            )
        )
    with pytest.raises(ValueError, match="axis 'up'"):
        Viewer([Moment(*tracks)], up="up")
    with pytest.raises(ValueError, match="moment 0 of 0"):
        Viewer([])
