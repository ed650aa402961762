"""Headless Chromium, driven through its DevTools pipe."""

import json
import os
import subprocess
import time
from contextlib import contextmanager

FLAGS = [
    "--headless",
    "--disable-gpu",
    "--enable-unsafe-swiftshader",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--window-size=520,440",
    "--remote-debugging-pipe",
]


class Page:
    def __init__(self, process):
        self.process, self.session, self.count, self.events = process, {}, 0, []
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", **target, flatten=True)
        self.call("Runtime.enable")
        self.call("Network.enable")

    def call(self, method, **params):
        self.count += 1
        request = {"id": self.count, "method": method, "params": params, **self.session}
        self.process.stdin.write(json.dumps(request).encode() + b"\0")
        self.process.stdin.flush()
        while (message := self.receive()).get("id") != self.count:
            self.events.append(message)
        return message["result"]

    def receive(self):
        text = bytearray()
        while (byte := self.process.stdout.read(1)) != b"\0":
            assert byte, "Chromium exited"
            text += byte
        return json.loads(text)

    def value(self, expression):
        answer = self.call("Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def wait_for(self, condition, nudge=lambda: time.sleep(0.1)):
        deadline = time.monotonic() + 60
        while not self.value(condition):
            assert time.monotonic() < deadline, condition
            nudge()

    def drag(self, *points):
        """Press at the first point, move through the others and release."""
        kinds = ["mouseMoved", "mousePressed", *["mouseMoved"] * (len(points) - 1), "mouseReleased"]
        for step, (kind, (x, y)) in enumerate(zip(kinds, [points[0], *points, points[-1]], strict=True)):
            button, held = "left" if step else "none", int(0 < step < len(kinds) - 1)
            self.call(
                "Input.dispatchMouseEvent", type=kind, x=x, y=y, button=button, buttons=held, clickCount=1
            )
            # A hand is slower than the display. Plotly reads the pointer once a drawn frame.
            self.value("new Promise(drawn => requestAnimationFrame(() => requestAnimationFrame(drawn)))")

    def point(self, element, across=0.5):
        box = self.value(f"document.getElementById('{element}').getBoundingClientRect().toJSON()")
        return box["x"] + across * box["width"], box["y"] + box["height"] / 2


@contextmanager
def open_page(chromium, path, profile):
    flags = [*FLAGS, f"--user-data-dir={profile}", *["--no-sandbox"] * (os.geteuid() == 0)]
    # Chromium talks on descriptors 3 and 4.
    command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 >/dev/null 2>&1', "sh", chromium, *flags]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            page = Page(process)
            page.call("Page.navigate", url=path.as_uri())
            yield page
        finally:
            process.terminate()
