"""The page in Chromium, worked with mouse, fingers and keys, and judged by what it shows."""

import base64
import io
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image, ImageColor
from playwright.sync_api import expect

from implicitmotion.cli import main
from implicitmotion.data import Motion, Skeleton, write_motion
from implicitmotion.data.synthetic import synthetic_clips
from implicitmotion.viz import Moment, Viewer
from implicitmotion.viz.scene import COLOURS

MARKUP = '</script><b>bold</b> & "$x_$" <!-- <script>'
WALK = synthetic_clips(1, seconds=3)[0]


def moment(clip=WALK, frame=30, off=(30, 0, 40), **extras):
    """A forecast of half a second that is the truth moved by `off`, so its error is known: 50 mm."""
    truth = clip.crop(frame, frame + round(clip.fps / 2))
    forecast = Motion(truth.positions + torch.tensor(off), clip.fps, clip.skeleton, clip.units)
    return Moment(clip.crop(frame - 15, frame), forecast, truth, at=frame / clip.fps, **extras)


def picture(page):
    drawn = "new Promise(drawn => requestAnimationFrame(() => requestAnimationFrame(drawn)))"
    page.evaluate(drawn)
    url = page.locator("canvas").evaluate("canvas => canvas.toDataURL()")
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(url.split(",")[1])))).astype(int)


def pixels(page, track):
    """The rows and columns where a track is drawn solid."""
    image = picture(page)
    return np.nonzero(
        (np.abs(image[..., :3] - ImageColor.getrgb(COLOURS[track])).max(-1) < 6) & (image[..., 3] > 200)
    )


def same(first, second):
    return (np.abs(first - second)[..., 3] > 40).sum() < 10


def seek(page, key):
    page.get_by_role("slider").press(key)


def errors(page):
    return dict(text.split("\t") for text in page.get_by_role("row").all_inner_texts())


def middle(page):
    box = page.locator("canvas").bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def scroll(page):
    page.mouse.move(*middle(page))
    page.mouse.wheel(0, -300)


def drag_out(page, button="left"):
    page.mouse.move(*middle(page))
    page.mouse.down(button=button)
    page.mouse.move(middle(page)[0] + 80, 2, steps=3)
    page.mouse.up(button=button)
    page.mouse.move(*middle(page))  # with the button up, this must not move the camera any more


def touch(page, *fingers):
    """Each finger moves sideways between two distances from the middle."""
    session, (x, y) = page.context.new_cdp_session(page), middle(page)
    for kind, share in [("touchStart", 0), ("touchMove", 0.5), ("touchMove", 1)]:
        points = [{"id": index, "x": x + a + share * (b - a), "y": y} for index, (a, b) in enumerate(fingers)]
        session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})


GESTURES = {
    "scroll": scroll,
    "drag out of the view": drag_out,
    "pan": lambda page: drag_out(page, "right"),
    "one finger": lambda page: touch(page, (0, 90)),
    "pinch": lambda page: touch(page, (-30, -70), (30, 70)),
}


@pytest.mark.parametrize("gesture", GESTURES.values(), ids=GESTURES)
def test_the_camera_stays_where_it_was_put_while_playing(visit, gesture):
    page = visit(Viewer([moment(), moment(frame=60)]), has_touch=True)
    seek(page, "Home")
    home = picture(page)
    gesture(page)
    moved = picture(page)
    assert not same(moved, home)

    page.get_by_role("button", name="Reset view").click()
    assert same(picture(page), home)
    page.get_by_role("button", name="Play").click()
    gesture(page)
    now = page.get_by_role("slider").input_value()
    expect(page.get_by_role("slider")).not_to_have_value(now)
    page.get_by_role("button", name="Later moment").click()
    page.get_by_role("button", name="Earlier moment").click()
    page.set_viewport_size({"width": 500, "height": 600})
    picture(page)
    page.set_viewport_size({"width": 900, "height": 600})
    seek(page, "Home")
    seek(page, "ArrowRight")
    seek(page, "Home")
    assert same(picture(page), moved)


def test_the_error_at_the_current_time_stands_beside_the_baselines(visit):
    page = visit(Viewer([moment()]))
    seek(page, "End")
    before, last, true = WALK.positions[[28, 29, 44]]
    assert errors(page) == {
        "forecast": "50 mm",
        "zero-velocity": f"{(true - last).norm(dim=-1).mean():.0f} mm",
        "constant-velocity": f"{(true - last - 15 * (last - before)).norm(dim=-1).mean():.0f} mm",
    }
    expect(page.get_by_role("heading", level=2)).to_have_text("Mean joint error at +0.50 s")
    # The forecast's error is constant, so its curve is a level line across the plot.
    curve = page.locator(f"svg path[stroke='{COLOURS['forecast']}']").evaluate(
        "path => [path.getBBox().width, path.getBBox().height]"
    )
    assert curve[0] > 200
    assert curve[1] < 0.1
    seek(page, "Home")
    assert set(errors(page).values()) == {"–"}  # noqa: RUF001

    page = visit(Viewer([moment(WALK.to_units("m"), off=(0.03, 0, 0.04))]))
    assert errors(page)["forecast"] == "0.050 m"


@pytest.mark.parametrize(("width", "height"), [(320, 568), (740, 360)])
def test_a_phone_shows_the_whole_body_and_usable_controls(visit, width, height):
    page = visit(Viewer([moment(off=(900, 0, 900)), moment(frame=60)], title="a_long_name_" * 9))
    page.set_viewport_size({"width": width, "height": height})
    for key, track in [("Home", "observed"), ("End", "forecast"), ("End", "truth")]:
        seek(page, key)
        (rows, columns), size = pixels(page, track), picture(page).shape
        assert 2 < rows.min() < rows.max() < size[0] - 2
        assert 2 < columns.min() < columns.max() < size[1] - 2
        assert np.ptp(rows) > 90
    assert page.evaluate("document.documentElement.scrollWidth") == width
    assert page.get_by_role("slider").bounding_box()["width"] > 250
    for control in page.locator("button, select, input[type=range], #legend label").all():
        assert min(control.bounding_box()["width"], control.bounding_box()["height"]) >= 32
        control.click(trial=True)


def test_every_control_works_from_the_keyboard_with_a_visible_focus(visit):
    page = visit(Viewer([moment(), moment(frame=60)]))
    keys, focused = page.keyboard, page.locator(":focus")

    def tab(target):
        keys.press("Tab")
        expect(target).to_be_focused()
        expect(focused).to_have_css("outline-style", "solid")
        expect(focused).to_have_css("outline-width", "3px")

    def changes_the_picture(key):
        before = picture(page)
        keys.press(key)
        return not same(picture(page), before)

    for name, key, shown in [
        ("Earlier moment", "Enter", "2.00"),
        ("Forecast from", "ArrowUp", "1.00"),
        ("Later moment", "Space", "2.00"),
    ]:
        tab(page.get_by_label(name))
        keys.press(key)
        expect(page.locator("header p")).to_contain_text(f"from {shown} s")
    for track in COLOURS:
        tab(page.get_by_role("checkbox", name=track))
        assert changes_the_picture("Space")
        keys.press("Space")

    home = picture(page)
    tab(page.locator("canvas"))
    assert all(changes_the_picture(key) for key in ("ArrowLeft", "ArrowUp", "Shift+ArrowRight"))
    height = np.ptp(pixels(page, "forecast")[0])
    keys.press("-")
    assert np.ptp(pixels(page, "forecast")[0]) < height
    keys.press("+")
    assert np.ptp(pixels(page, "forecast")[0]) == pytest.approx(height, abs=2)
    keys.type("nn")
    expect(page.get_by_text("spine (forecast)")).to_be_visible()
    tab(page.get_by_role("button", name="Reset view"))
    keys.press("Enter")
    assert same(picture(page), home)

    tab(page.get_by_role("button", name="Play"))
    keys.press("Space")
    page.get_by_text("+0.50 s, forecast").wait_for()
    tab(page.get_by_role("slider"))
    keys.press("End")
    assert changes_the_picture("Home")
    expect(page.get_by_role("button", name="Play")).to_be_visible()
    tab(page.get_by_label("Speed"))
    keys.press("ArrowDown")
    expect(focused).to_have_value("0.5")
    tab(page.get_by_text("Mouse, touch and keys"))
    keys.press("Enter")
    expect(page.get_by_text("Scroll, pinch")).to_be_visible()


def test_a_truth_that_runs_out_is_noted(visit):
    whole = moment()
    page = visit(
        Viewer([whole, replace(whole, truth=whole.truth.crop(0, 6)), replace(whole, truth=WALK.crop(0, 0))])
    )
    seek(page, "End")
    expect(page.get_by_text("runs out")).to_have_count(0)
    for end in ("at +0.20 s", "where this forecast starts"):
        page.get_by_label("Later moment").click()
        expect(page.get_by_text(f"The truth runs out: the clip ends {end}.")).to_be_visible()
        assert "mm" not in errors(page)["forecast"]
    expect(page.get_by_text("Choose an earlier moment")).to_be_visible()


def test_the_radius_and_the_samples_show_where_given(visit):
    samples = [moment(off=(off, 0, 0)).forecast for off in (-600, 600)]
    page = visit(Viewer([moment(radius=torch.full((15, 21), 120.0), samples=samples), moment(frame=60)]))
    assert errors(page)["radius"] == "120 mm"
    for name in ("radius", "samples"):
        inked = (picture(page)[..., 3] > 0).sum()
        page.get_by_label(name).uncheck()
        assert (picture(page)[..., 3] > 0).sum() < inked - 1000
    page.get_by_label("Later moment").click()
    expect(page.get_by_role("checkbox")).to_have_count(3)
    assert "radius" not in errors(page)


def test_users_text_stays_text(visit):
    names = [MARKUP if name == "head" else name for name in WALK.skeleton.names]
    clip = Motion(WALK.positions, 30, Skeleton(names, WALK.skeleton.parents), MARKUP)
    page = visit(Viewer([moment(clip, notes=[MARKUP])], title=MARKUP + "\udcff", model_name=MARKUP, up="y"))
    assert page.title() == page.get_by_role("heading", level=1).inner_text() == MARKUP + "?"
    expect(page.get_by_text(f"Model: {MARKUP}")).to_be_visible()
    expect(page.get_by_text(MARKUP, exact=True)).to_have_count(2)  # the note and the plot's unit
    rows, columns = pixels(page, "forecast")
    page.locator("canvas").hover(position={"x": int(columns[0]), "y": int(rows[0])})
    expect(page.get_by_text(f"{MARKUP} (forecast)")).to_be_visible()
    expect(page.locator("b")).to_have_count(0)


def test_viewers_in_a_notebook_work_apart_from_it_and_each_other(visit, tmp_path):
    cells = [Viewer([moment()], title=title)._repr_html_() for title in (MARKUP, "second")]
    (tmp_path / "notebook.html").write_text(f"<meta charset=utf-8><h1>Notes</h1>{''.join(cells)}", "utf-8")
    page = visit(tmp_path / "notebook.html", height=1400)
    first, second = page.main_frame.child_frames
    seek(first, "Home")
    expect(first.get_by_role("heading", level=1)).to_have_text(MARKUP)
    assert len(pixels(first, "observed")[0]) > 500
    assert len(pixels(second, "forecast")[0]) > 500
    expect(page.locator("h1")).to_have_css("font-size", "32px")


def test_a_large_rig_at_a_high_rate_with_gaps_plays_to_the_end(visit):
    clip, hosts = WALK.resample(240), [index % 21 for index in range(149)]
    positions = torch.cat([clip.positions, clip.positions[:, hosts] + 30 * torch.randn(149, 3)], 1)
    positions[236:240, 100:] = positions[:, 50] = torch.nan
    skeleton = Skeleton([*clip.skeleton.names, *map(str, range(149))], [*clip.skeleton.parents, *hosts])
    page = visit(Viewer([moment(Motion(positions, 240, skeleton, "mm"), frame=240)]))
    page.get_by_role("button", name="Play").click()
    page.get_by_text("+0.50 s, forecast").wait_for()
    seek(page, "End")
    assert errors(page)["forecast"] == "50 mm"


@pytest.mark.parametrize(("options", "head_is_up"), [([], True), (["--up", "z"], False)])
def test_predict_writes_a_named_upright_page_with_bones_and_moments(visit, tmp_path, options, head_is_up):
    z_down = WALK.positions[..., [0, 2, 1]] * torch.tensor([1, 1, -1])
    write_motion(Motion(z_down, 30, Skeleton(WALK.skeleton.names, [-1] * 21), "mm"), tmp_path / "take.csv")
    with pytest.raises(SystemExit, match="0"):
        main(
            [
                "predict",
                str(tmp_path / "take.csv"),
                "--at",
                "1.6",
                "--out",
                str(tmp_path / "a.html"),
                *options,
            ]
        )
    page = visit(tmp_path / "a.html")
    expect(page.locator("header")).to_contain_text("take.csvModel: humanoid · from 1.60 s")

    heights = {}
    page.locator("canvas").focus()
    for name in WALK.skeleton.names[:8]:
        page.keyboard.press("n")
        heights[name] = -page.get_by_text(f"{name} (forecast)").bounding_box()["y"]
    assert (heights["head"] > heights["pelvis"] > heights["left_ankle"]) == head_is_up
    rows = pixels(page, "forecast")[0]
    assert len(set(rows)) > 0.9 * np.ptp(rows), "bones join the head to the feet"

    before = errors(page)
    page.get_by_label("Forecast from").select_option("1.00 s")
    expect(page.locator("header p")).to_contain_text("from 1.00 s")
    assert errors(page)["forecast"] != before["forecast"]
