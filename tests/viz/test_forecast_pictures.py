import os
import shutil

import numpy as np
import pytest
import torch
from PIL import Image, ImageColor

from implicitmotion.data import Motion, Skeleton, read_motion
from implicitmotion.viz import write_forecast
from implicitmotion.viz.scene import COLOURS, stage
from tests.rigs.conventions import animate
from tests.viz.browser import open_page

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


@pytest.mark.parametrize("axes", [[[1, 0, 0], [0, 0, 1], [0, -1, 0]], [[-1, 0, 0], [0, -1, 0], [0, 0, 1]]])
def test_any_up_axis_and_unit_give_the_same_upright_scene(tracks, axes):
    turned = [
        Motion(part.positions @ torch.tensor(axes).double() / 100, 30, part.skeleton) for part in tracks
    ]
    scene, other = stage(*tracks, ""), stage(*turned, "")
    for name, track in scene.tracks.items():
        np.testing.assert_allclose(other.tracks[name], track, atol=1e-9)
    heights = dict(zip(scene.names, scene.tracks["observed"][0, :, 2], strict=True))
    assert heights["head"] > 0.8 > heights["pelvis"] > 0.3 > heights["foot_l"]
    assert "ik_foot_l" not in heights


def test_the_strip_shows_all_three_tracks(tracks, tmp_path):
    write_forecast(tmp_path / "strip.PNG", *tracks, title=MARKUP)
    with Image.open(tmp_path / "strip.PNG") as image:
        assert colours_in(image) == set(COLOURS)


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


def test_names_never_become_markup(tracks, tmp_path):
    write_forecast(tmp_path / "a.html", *tracks, title=MARKUP)
    page = (tmp_path / "a.html").read_text("utf-8")
    assert "<b>bold" not in page
    assert page.count("&lt;b&gt;bold") == 3  # the tab's title, the heading and the joint


@pytest.mark.skipif(os.name != "posix" or not shutil.which("chromium"), reason="needs chromium on PATH")
def test_the_viewer_scrubs_orbits_and_plays_offline(tracks, tmp_path):
    path = tmp_path / "a.html"
    write_forecast(path, *tracks, title=MARKUP)
    with open_page(shutil.which("chromium"), path, tmp_path / "profile") as page:
        page.wait_for("document.getElementById('clock')?.textContent")
        assert page.value("document.querySelector('h1').textContent") == MARKUP
        assert page.value(
            "[...document.querySelectorAll('.legendtext')].map(key => key.textContent)"
        ) == list(COLOURS)
        assert page.value("!!view.querySelector('canvas') && !view.querySelector('.no-webgl')")

        page.drag(page.point("scrub", 0.999))
        assert page.value("clock.textContent") == "+0.40 s, forecast"
        pelvis = stage(*tracks, "").tracks["forecast"][-1, 0]
        assert page.value("['x', 'y', 'z'].map(axis => view.data[2][axis][0])") == pytest.approx(
            pelvis, abs=1e-3
        )

        eye = "view._fullLayout.scene._scene.getCamera().eye"
        before = page.value(eye)
        stroke = [page.point("view", across) for across in (0.5, 0.55, 0.6)]
        page.wait_for(f"Math.abs({eye}.x - {before['x']}) > 0.1", nudge=lambda: page.drag(*stroke))

        page.drag(page.point("play"))
        page.wait_for("scrub.valueAsNumber > 0 && scrub.valueAsNumber < 17")
        page.drag(page.point("play"))
        assert page.value("play.textContent") == "Play"
        assert abs(page.value(eye)["x"] - before["x"]) > 0.1, "playing must not undo the orbit"

    methods = [event.get("method") for event in page.events]
    assert "Runtime.exceptionThrown" not in methods
    urls = [
        event["params"]["request"]["url"] for event in page.events if "request" in event.get("params", {})
    ]
    assert [url for url in urls if not url.startswith("data:")] == [path.as_uri()]
