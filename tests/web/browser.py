"""Real Chromium, and what a user does in it."""

import re
import shutil
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from playwright.sync_api import expect, sync_playwright

from tests.testbed import missing

PATIENCE_MS = 180_000
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


class Answers:
    """The questions that a page has asked, and what the next are answered."""

    def __init__(self):
        self.questions, self.agrees = [], True

    def give(self, dialog):
        self.questions.append(dialog.message)
        dialog.accept() if self.agrees else dialog.dismiss()


@contextmanager
def watched_page(answers):
    """A page that must raise no error, break no content policy and load nothing from another host."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or missing("Chromium is not on the PATH")
    expect.set_options(timeout=PATIENCE_MS)
    faults = []
    # Playwright turns off the cache in which a user's browser keeps pages for Back.
    options = {"executable_path": chromium, "args": QUIET, "ignore_default_args": ["--disable-back-forward-cache"]}
    with sync_playwright() as playwright, playwright.chromium.launch(**options) as browser:
        page = browser.new_page()
        page.set_default_timeout(PATIENCE_MS)
        page.on("pageerror", faults.append)
        page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
        page.on("request", lambda request: request.url.startswith("http://127.0.0.1:") or faults.append(request.url))
        page.on(
            "dialog", lambda dialog: answers.give(dialog) if dialog.type == "confirm" else faults.append(dialog.message)
        )
        yield page
    assert faults == [], faults


class _HalfAnswer(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Length", "100")
        self.end_headers()
        self.wfile.write(b"half")

    do_POST = do_GET


@contextmanager
def answers_broken_off(page, pattern):
    """As if the server died while it answered the requests that match."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _HalfAnswer) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        page.route(pattern, lambda route: route.continue_(url=f"http://127.0.0.1:{server.server_port}/"))
        try:
            yield
        finally:
            page.unroute(pattern)
            server.shutdown()


def click(page, name, role="button"):
    target = page.get_by_role(role, name=name, exact=True)
    target.wait_for()
    # A button is drawn before the script that answers it has loaded.
    page.wait_for_load_state()
    target.click()


def expect_status(page, status):
    expect(page.locator("#status")).to_have_text(re.compile(f"{status}|completed|failed|cancelled|interrupted"))
    assert page.locator("#status").inner_text().strip() == status, page.locator("main").inner_text()


def open_run(page, server, run):
    page.goto(f"{server.address}/?token={server.server.personal_token}")
    page.goto(server.address + run.removeprefix("/api"))
