"""A real browser for the page's tests: Chromium, or with PAGE_BROWSER=firefox, a stock Firefox."""

import contextlib
import json
import os
import shutil

import pytest

IN_FIREFOX = os.environ.get("PAGE_BROWSER") == "firefox"
_NAMES = ("firefox-esr", "firefox") if IN_FIREFOX else ("chromium", "chromium-browser", "google-chrome")
PROGRAM = next(filter(None, map(shutil.which, _NAMES)), None)
_FIREFOX_PREFERENCES = {
    "dom.navigation.navigationRateLimit.count": 0,  # The walks change the address faster than it would allow.
    "layout.css.prefers-color-scheme.content-override": 0,  # Dark, since one page's `color_scheme` has no effect.
}

needs_browser = pytest.mark.skipif(PROGRAM is None, reason=f"no {_NAMES[0]} on the PATH")


@contextlib.contextmanager
def launched(**options):
    api = pytest.importorskip("playwright.sync_api")
    api.expect.set_options(timeout=30_000)
    with api.sync_playwright() as playwright:
        if IN_FIREFOX:
            options |= {"channel": "moz-firefox", "firefox_user_prefs": _FIREFOX_PREFERENCES}
        yield (playwright.firefox if IN_FIREFOX else playwright.chromium).launch(executable_path=PROGRAM, **options)


@contextlib.contextmanager
def visited(browser, path, address="", **options):
    """The page, opened from disk. Any console error, and any request but for the file itself, fails the test."""
    problems = []
    page = browser.new_page(viewport={"width": 1440, "height": 900}, **options)
    page.on("console", lambda message: message.type in ("error", "warning") and problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(error.stack))
    page.on("dialog", lambda dialog: problems.append(dialog.message))
    page.on("request", lambda request: request.url.startswith(path.as_uri()) or problems.append(request.url))
    try:
        page.goto(path.as_uri() + address)
        page.wait_for_selector("#panel h2")
        yield page
    finally:
        page.close()
        assert problems == []


class Visit:
    """The pages in a folder. The `scripts` put functions into `window.probe`, which statements may call by name."""

    def __init__(self, tab, folder, scripts):
        self.tab, self.folder, self._scripts = tab, folder, scripts

    def open(self, name, address="", size=(1440, 900)):
        self.tab.goto("about:blank")
        self.tab.set_viewport_size({"width": size[0], "height": size[1]})
        self.tab.goto((self.folder / f"{name}.html").as_uri() + address)
        for script in self._scripts:
            self._names = self._run(f"{script} return Object.keys(window.probe);")

    def do(self, statements):
        """Any error in the page fails the test."""
        names = f"const {{ {', '.join(self._names)} }} = window.probe;"
        result, errors = self._run(f"{names} return [await (async () => {{ {statements} }})() ?? null, errors];")
        assert errors == []
        return result

    def ask(self, expression):
        return self.do(f"return {expression};")

    def keys(self, *keys):
        for key in keys:
            self.tab.keyboard.press(key)

    def search(self, words):
        return self.ask(f"search({json.dumps(words)})")

    def place(self):
        return self.ask("place()")

    def _run(self, body):
        """The result of the body of an async function. One JSON text crosses over far faster than its parts."""
        return json.loads(self.tab.evaluate(f"async () => JSON.stringify(await (async () => {{ {body} }})())"))
