"""How smoothly the viewer plays, in headless Chromium with no GPU, on synthetic clips at 60 Hz.

python -m benchmarks.viewer
"""

import shutil
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from benchmarks.features import rig_clip
from benchmarks.measure import table
from implicitmotion import load, viz

# Counts the poses shown in one pass from the first frame to the last.
PLAY = """() => new Promise(done => {
    const [scrub, play] = ["scrub", "play"].map(id => document.getElementById(id));
    scrub.value = 0;
    scrub.dispatchEvent(new Event("input"));
    play.click();
    const shown = new Set(), began = performance.now();
    (function count() {
        shown.add(scrub.value);
        if (scrub.value !== scrub.max) return requestAnimationFrame(count);
        play.click();
        done([shown.size, (performance.now() - began) / 1000]);
    })();
})"""


def play(browser, path):
    """Poses shown a second, and the CPU milliseconds that all the browser's processes spend on each."""
    session, page = (
        browser.new_browser_cdp_session(),
        browser.new_page(viewport={"width": 1280, "height": 720}),
    )

    def spent():
        return sum(process["cpuTime"] for process in session.send("SystemInfo.getProcessInfo")["processInfo"])

    page.goto(path.as_uri())
    page.evaluate(PLAY)
    before = spent()
    poses, seconds = page.evaluate(PLAY)
    cost = 1000 * (spent() - before) / poses
    page.close()
    return (poses - 1) / seconds, cost


def main(quick: bool = False) -> None:
    model, rows = load("humanoid"), []
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
        path = Path(folder, "forecast.html")
        for joints, frames in [(17, 90)] if quick else [(17, 300), (17, 3000), (170, 300)]:
            clip, began = rig_clip(joints, frames).resample(60), time.process_time()
            (viewer := viz.view(model, clip, 2)).save(path)
            writing = 1000 * (time.process_time() - began)
            rows.append(
                [
                    joints,
                    frames // 30,
                    len(viewer.moments),
                    writing,
                    path.stat().st_size / 1e6,
                    *play(browser, path),
                ]
            )
    table(
        "The viewer",
        ["Joints", "Clip, s", "Moments", "CPU ms to make", "MB", "Poses a second", "CPU ms a pose"],
        rows,
    )


if __name__ == "__main__":
    main()
