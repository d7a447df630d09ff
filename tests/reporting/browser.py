"""Opening a page in headless Chromium, and printing one in Firefox."""

import json
import re
import shutil
import socket
import subprocess
import time
from base64 import b64decode
from contextlib import contextmanager
from io import BytesIO

import pytest
from playwright.sync_api import sync_playwright
from pypdf import PdfReader

NAMES = ("chromium", "chromium-browser", "google-chrome")
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]


@contextmanager
def open_page(path, *, width=1200, height=900):
    """Yield the file as a Playwright page, offline.

    Fails afterwards if the page logged an error, opened a dialog or asked for anything else.
    """
    executable = next(filter(None, map(shutil.which, NAMES)), None)
    if executable is None:
        pytest.skip("Chromium is not on PATH")
    address = path.resolve().as_uri()
    faults = []

    def on_request(request):
        if request.url != address and not request.url.startswith(("data:", "blob:")):
            faults.append(f"asked for {request.url}")

    def on_console(message):
        if message.type == "error":
            faults.append(message.text)

    def on_dialog(dialog):
        faults.append(f"opened a dialog: {dialog.message}")
        dialog.dismiss()

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable, args=QUIET)
        page = browser.new_page(viewport={"width": width, "height": height}, offline=True)
        page.on("request", on_request)
        page.on("console", on_console)
        page.on("dialog", on_dialog)
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.goto(address)
        yield page
        browser.close()
    assert not faults, faults


def check_on_phone(page):
    """At 390 px nothing is wider than the screen, and no chart's text is under 10 px."""
    page.set_viewport_size({"width": 390, "height": 800})
    page.wait_for_timeout(300)  # For the narrow charts to replace the wide ones.
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    captions = page.locator("caption, figcaption")
    assert all(captions.evaluate_all("all => all.map(c => c.getBoundingClientRect().right <= 390)"))
    for uri, width in page.evaluate("[...document.images].map(i => [i.currentSrc, i.clientWidth])"):
        if width and uri.startswith("data:image/svg"):
            svg = b64decode(uri.partition(",")[2]).decode()
            scale = width / float(re.search(r'viewBox="0 0 (\S+)', svg)[1])
            assert min(map(float, re.findall(r"font[^;>]*?([\d.]+)px", svg))) * scale >= 10


def sheets_of(pdf):
    """The text of each."""
    return [" ".join(sheet.extract_text().split()) for sheet in PdfReader(BytesIO(pdf)).pages]


def print_in_firefox(paths, profile):
    """Each page as a PDF. Playwright drives only its own build, so this speaks Marionette."""
    executable = shutil.which("firefox-esr") or shutil.which("firefox")
    if executable is None:
        pytest.skip("Firefox is not on PATH")
    profile.mkdir()
    settings = {"marionette.port": 0, "network.dns.disabled": True, "network.proxy.type": 0}
    lines = [f'user_pref("{name}", {json.dumps(value)});' for name, value in settings.items()]
    (profile / "user.js").write_text("\n".join(lines))
    port = profile / "MarionetteActivePort"
    firefox = subprocess.Popen([executable, "--headless", "--marionette", "--profile", profile])
    try:
        while not (port.exists() and port.read_text()):
            assert firefox.poll() is None
            time.sleep(0.2)
        with socket.create_connection(("127.0.0.1", int(port.read_text())), 300) as connection:
            stream = connection.makefile("rb")

            def receive():
                length = b"".join(iter(lambda: stream.read(1) or b":", b":"))
                return json.loads(stream.read(int(length)))

            def ask(command, **arguments):
                message = json.dumps([0, 0, f"WebDriver:{command}", arguments])
                connection.sendall(f"{len(message)}:{message}".encode())
                *_, error, result = receive()
                assert not error, error
                return result

            receive()
            ask("NewSession")
            for path in paths:
                ask("Navigate", url=path.resolve().as_uri())
                yield b64decode(ask("Print", page={"width": 21, "height": 29.7})["value"])
    finally:
        firefox.terminate()
        firefox.wait()
