"""Drives the playground in headless Chromium."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from unittest.mock import patch

from selenium.webdriver import Chrome, ChromeOptions, ChromeService
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select
from selenium.webdriver.support.wait import WebDriverWait

from tests.support.programs import tool


@contextmanager
def chromium() -> Iterator[Chrome]:
    program, driver = tool("chromium"), tool("chromedriver")
    options = ChromeOptions()
    options.binary_location = program
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    # Its sandbox cannot start as root. No name resolves, so nothing but our server is reached.
    for flag in ("--headless", "--no-sandbox", "--disable-dev-shm-usage", "--no-proxy-server"):
        options.add_argument(flag)
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    with (
        patch.dict(os.environ, no_proxy="localhost,127.0.0.1"),  # for the way to chromedriver
        Chrome(options, ChromeService(driver)) as browser,
    ):
        yield browser


class Playground:
    def __init__(self, browser: Chrome, url: str) -> None:
        self.browser = browser
        browser.get(url)

    def texts(self, selector: str) -> list[str]:
        script = "return [...document.querySelectorAll(arguments[0])].map(e => e.textContent)"
        return self.browser.execute_script(script, selector)

    def wait_for_text(self, selector: str, other_than: str = "") -> str:
        def text(_: Chrome) -> str | None:
            return next((found for found in self.texts(selector) if found != other_than), None)

        return WebDriverWait(self.browser, 120, poll_frequency=0.05).until(text)

    def fill(self, **fields: object) -> None:
        for name, value in fields.items():
            element = self.browser.find_element(By.ID, name.replace("_", "-"))
            if element.tag_name == "select":
                Select(element).select_by_value(value)
            else:
                element.clear()
                element.send_keys(str(value))

    def click(self, button: str) -> None:
        self.browser.find_element(By.ID, button).click()

    def run(self, button: str) -> str:
        """Returns the verdict."""
        self.click(button)
        return self.wait_for_text("#verdict")

    def colour_of(self, selector: str) -> str:
        element = self.browser.find_element(By.CSS_SELECTOR, selector)
        return element.value_of_css_property("background-color")
