"""One tab that tests drive in the same way in Chromium and, with PAGE_BROWSER=firefox, in Firefox.

Playwright cannot drive a stock Firefox, so that one is spoken to in its own Marionette protocol.
"""

import contextlib
import json
import os
import socket
import subprocess
import time
from shutil import which

from browser import launched

_WEBDRIVER_KEYS = {"Enter": "\ue006", "Escape": "\ue00c", "ArrowUp": "\ue013", "ArrowDown": "\ue015"}


@contextlib.contextmanager
def opened_tab(folder):
    if os.environ.get("PAGE_BROWSER") == "firefox":
        with _firefox(folder) as connection:
            yield FirefoxTab(connection)
    else:
        with launched() as chromium:
            yield ChromiumTab(chromium.new_page())


class Visit:
    """The pages in a folder. The `scripts` put functions into `window.probe`, which statements may call by name."""

    def __init__(self, tab, folder, scripts):
        self.tab, self.folder, self.keys, self._scripts = tab, folder, tab.keys, scripts

    def open(self, name, address="", size=(1440, 900)):
        self.tab.load((self.folder / f"{name}.html").as_uri() + address, *size)
        for script in self._scripts:
            self._names = self.tab.run(f"{script} return Object.keys(window.probe);")

    def do(self, statements):
        """Any error in the page fails the test."""
        names = f"const {{ {', '.join(self._names)} }} = window.probe;"
        result, errors = self.tab.run(f"{names} return [await (async () => {{ {statements} }})() ?? null, errors];")
        assert errors == []
        return result

    def ask(self, expression):
        return self.do(f"return {expression};")

    def search(self, words):
        return self.ask(f"search({json.dumps(words)})")

    def place(self):
        return self.ask("place()")


class ChromiumTab:
    def __init__(self, page):
        self._page = page

    def load(self, url, width, height):
        self._page.goto("about:blank")
        self._page.set_viewport_size({"width": width, "height": height})
        self._page.goto(url)

    def run(self, body):
        """The result of the body of an async function."""
        return self._page.evaluate(f"async () => {{ {body} }}")

    def keys(self, *keys):
        for key in keys:
            self._page.keyboard.press(key)

    def click(self, x, y):
        self._page.mouse.click(x, y)


class FirefoxTab:
    def __init__(self, connection):
        self._stream = connection.makefile("rwb")
        self._read()
        self._ask("NewSession", timeouts={"script": 120_000})

    def _read(self):
        length = b"".join(iter(lambda: self._stream.read(1) or b":", b":"))
        return json.loads(self._stream.read(int(length)))

    def _ask(self, command, **arguments):
        message = json.dumps([0, 1, f"WebDriver:{command}", arguments]).encode()
        self._stream.write(b"%d:%s" % (len(message), message))
        self._stream.flush()
        _, _, error, result = self._read()
        assert not error, error
        return result

    def load(self, url, width, height):
        self._ask("Navigate", url="about:blank")
        frame = self.run("return outerHeight - innerHeight;")
        self._ask("SetWindowRect", width=width, height=height + frame)
        self._ask("Navigate", url=url)

    def run(self, body):
        return self._ask("ExecuteScript", script=f"return (async () => {{ {body} }})();", args=[])["value"]

    def keys(self, *keys):
        values = [_WEBDRIVER_KEYS.get(key, key) for key in keys]
        self._act("key", [{"type": kind, "value": value} for value in values for kind in ("keyDown", "keyUp")])

    def click(self, x, y):
        presses = [{"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp")]
        self._act("pointer", [{"type": "pointerMove", "x": round(x), "y": round(y)}, *presses])

    def _act(self, device, actions):
        self._ask("PerformActions", actions=[{"type": device, "id": device, "actions": actions}])


@contextlib.contextmanager
def _firefox(profile):
    program = which("firefox-esr") or which("firefox")
    assert program, "PAGE_BROWSER=firefox needs firefox on the PATH"
    # Firefox chooses a free port and writes it down. The walks change the address faster than it would allow.
    preferences = {"marionette.port": 0, "dom.navigation.navigationRateLimit.count": 0}
    (profile / "user.js").write_text("".join(f'user_pref("{name}", {value});\n' for name, value in preferences.items()))
    words = [program, "--headless", "--marionette", "--no-remote", "--profile", profile]
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            port, deadline = profile / "MarionetteActivePort", time.monotonic() + 90
            while not (port.exists() and port.read_text()):
                assert time.monotonic() < deadline, "Firefox did not start"
                time.sleep(0.1)
            with socket.create_connection(("127.0.0.1", int(port.read_text())), timeout=150) as connection:
                yield connection
        finally:
            process.terminate()
