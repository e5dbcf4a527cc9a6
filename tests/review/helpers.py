"""A real `policyfs review`, and a real Chromium on it."""

import contextlib
import json
import os
import shutil
import signal
import subprocess

import httpx2
from selenium import webdriver
from selenium.common.exceptions import StaleElementReferenceException

from tests.support import POLICYFS, TIMEOUT, eventually, policyfs

SECRET = "canary-7d2e91c4"
_CHROMIUM_FLAGS = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update", "--no-proxy-server"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--window-size=1280,900",
)


def agent(project, script, *options):
    done = policyfs("run", *options, "--", "bash", "-c", script, cwd=project, input="")
    assert done.returncode == 0, done.stderr


class Review:
    def __init__(self, process, http):
        self.process, self.http = process, http
        self.link = process.stdout.readline().strip()
        assert self.link, process.stderr.read()
        self.origin, _, self.key = self.link.partition("/#key=")
        self.token = None

    def post(self, name, secret, body=None, **headers):
        headers = {"Authorization": f"Bearer {secret}", **headers}
        return self.http.post(
            f"{self.origin}/api/{name}", content=json.dumps(body), headers=headers
        )

    def ask(self, name, **arguments):
        self.token = self.token or self.post("sign-in", self.key).json()["token"]
        answer = self.post(name, self.token, arguments)
        assert answer.status_code == 200, answer.text
        return answer.json()

    def newest(self):
        return self.ask("run", run=self.ask("runs")["runs"][0]["id"])

    def files(self, run, path=None, count=100):
        asked = {"run": run["id"], "filter": "", "path": str(path or run["top"])}
        return {x["name"]: x for x in self.ask("diffs", **asked, first=0, count=count)["files"]}


@contextlib.contextmanager
def reviewing(project, *arguments, **options):
    command = [POLICYFS, "review", *(arguments or ["--no-browser"])]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with (
        subprocess.Popen(command, cwd=project, text=True, **pipes | options) as process,
        httpx2.Client(timeout=TIMEOUT, trust_env=False, verify=False) as http,
    ):
        try:
            yield Review(process, http)
        finally:
            process.send_signal(signal.SIGINT)
            log = process.communicate(timeout=TIMEOUT)[1]
    assert "Traceback" not in log, log


class Page:
    def __init__(self, driver):
        self.driver = driver

    def open(self, link):
        self.driver.get("about:blank")
        self.driver.get(link)

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].filter(e => e.checkVisibility()).map(e => e.textContent)"  # noqa: E501
        return self.driver.execute_script(script, selector)

    def wait(self, selector, text=""):
        """Until a visible element that matches has the text."""
        try:
            eventually(lambda: any(text in each for each in self.texts(selector)), TIMEOUT / 2)
        except AssertionError:
            raise AssertionError(f"no {text!r} in {selector}: {self.texts('body')}") from None

    def click(self, selector, text=""):
        def attempt():
            with contextlib.suppress(StaleElementReferenceException):
                for element in self.driver.find_elements("css selector", selector):
                    if text in element.text:
                        return element.click() or True
            return False

        eventually(attempt, TIMEOUT / 2)

    def press(self, *keys):
        webdriver.ActionChains(self.driver).send_keys(*keys).perform()

    def errors(self):
        return [x["message"] for x in self.driver.get_log("browser") if x["level"] == "SEVERE"]


@contextlib.contextmanager
def chromium(*flags):
    browser, driver = shutil.which("chromium"), shutil.which("chromedriver")
    assert browser and driver, "Chromium or its driver is missing; run the test set-up"
    options = webdriver.ChromeOptions()
    options.binary_location = browser
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    for flag in (*_CHROMIUM_FLAGS, *flags, *["--no-sandbox"] * (os.geteuid() == 0)):
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as running:
        yield Page(running)
