"""Headless Chromium, driven through the DevTools protocol on a pair of pipes."""

import base64
import json
import os
import select
import signal
import subprocess

from harness import ROOT, scaled, tool, wait_until

SCREENSHOTS = ROOT / "build/screenshots"
FLAGS = [
    "--headless",
    *["--no-sandbox"] * (os.geteuid() == 0),
    "--disable-gpu",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--remote-debugging-pipe",
    "--window-size=1200,800",
]


class Browser:
    def __init__(self, folder):
        script = 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1'
        self.process = subprocess.Popen(
            ["sh", "-c", script, "sh", tool("chromium"), *FLAGS, f"--user-data-dir={folder}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
        )
        self.events = []
        self._pending = b""
        self._session = {}
        self._calls = 0
        page = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", flatten=True, **page)
        for domain in ("Page", "Runtime", "Network", "Log"):
            self.call(f"{domain}.enable")

    def close(self):
        os.killpg(self.process.pid, signal.SIGKILL)
        self.process.communicate()

    def _receive(self):
        while b"\0" not in self._pending:
            assert select.select([self.process.stdout], [], [], scaled(60))[0], "Chromium is silent"
            chunk = self.process.stdout.read(1 << 20)
            assert chunk, "Chromium has exited"
            self._pending += chunk
        message, _, self._pending = self._pending.partition(b"\0")
        self.events.append(json.loads(message))
        return self.events[-1]

    def call(self, method, **params):
        self._calls += 1
        request = {"id": self._calls, "method": method, "params": params, **self._session}
        self.process.stdin.write(json.dumps(request).encode() + b"\0")
        while (reply := self._receive()).get("id") != self._calls:
            pass
        assert "error" not in reply, reply
        return reply["result"]

    def seen(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]

    def open(self, path, fragment=""):
        self.call("Page.navigate", url="about:blank")
        self.evaluate("0")
        self.events.clear()
        self.call("Page.navigate", url=path.as_uri() + fragment)
        wait_until(
            lambda: self.evaluate("location.protocol + document.readyState") == "file:complete",
            "the page to load",
        )

    def evaluate(self, expression):
        reply = self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def text(self, element):
        return self.evaluate(f"document.getElementById('{element}').innerText")

    def mouse(self, element, x, y, *actions):
        """Acts at a point in an element. An x below 1 is a share of its width."""
        box = self.evaluate(
            f"document.getElementById('{element}').getBoundingClientRect().toJSON()"
        )
        point = {"x": box["x"] + (x * box["width"] if x < 1 else x), "y": box["y"] + y}
        self.call("Input.dispatchMouseEvent", type="mouseMoved", **point)
        for action in actions:
            self.call("Input.dispatchMouseEvent", type=action, button="left", clickCount=1, **point)

    def click(self, element, x=0.5, y=8):
        self.mouse(element, x, y, "mousePressed", "mouseReleased")

    def press(self, *keys):
        for key in keys:
            self.call(
                "Input.dispatchKeyEvent", type="keyDown", key=key, text="\r" * (key == "Enter")
            )

    def touch(self, element, *points):
        """Puts a finger on the first (share of the width, y), and lifts it from the last."""
        box = self.evaluate(f"byId('{element}').getBoundingClientRect().toJSON()")
        for index, (x, y) in enumerate(points):
            point = {"x": box["x"] + x * box["width"], "y": box["y"] + y}
            kind = "touchMove" if index else "touchStart"
            self.call("Input.dispatchTouchEvent", type=kind, touchPoints=[point])
        self.call("Input.dispatchTouchEvent", type="touchEnd", touchPoints=[])

    def emulate(self, phone):
        """A phone is 400 px wide, dark, and has no mouse."""
        size = {"width": 400 if phone else 1200, "height": 900, "deviceScaleFactor": 1}
        scheme = {"name": "prefers-color-scheme", "value": "dark" if phone else "light"}
        self.call("Emulation.setDeviceMetricsOverride", mobile=phone, **size)
        self.call("Emulation.setTouchEmulationEnabled", enabled=phone)
        self.call("Emulation.setEmulatedMedia", features=[scheme])

    def search(self, text):
        self.press("/")
        self.evaluate("document.activeElement.select()")
        self.call("Input.insertText", text=text)

    def screenshot(self, name):
        SCREENSHOTS.mkdir(parents=True, exist_ok=True)
        picture = self.call("Page.captureScreenshot")["data"]
        (SCREENSHOTS / f"{name}.png").write_bytes(base64.b64decode(picture))

    def assert_clean(self):
        """The page raised nothing, asked for nothing but itself, and made no element of a name."""
        assert not self.evaluate("'hacked' in window || !!document.querySelector('img, b')")
        assert not self.seen("Runtime.exceptionThrown") and not self.seen("Log.entryAdded")
        assert len(self.seen("Network.requestWillBeSent")) == 1
