"""The playground's conversation, in a real browser."""

import json

from selenium.webdriver.common.by import By

from tests.server.agents.conftest import KEY
from tests.server.agents.reciter import REASONING, TEXT
from tests.server.http.browser import Playground, chromium


def test_a_conversation_with_a_system_message_reasoning_and_a_schema(reciter):
    with chromium() as browser:
        page = Playground(browser, reciter.http_url)
        browser.find_element(By.CSS_SELECTOR, "#options summary").click()
        page.fill(api_key=KEY, system="Be brief.", prompt="<b>Rain?</b>")
        assert page.run("generate").startswith("Done")
        assert page.texts(".pane .thought pre") == [f"<think>\n{REASONING}\n</think>"]
        assert not browser.find_element(By.CSS_SELECTOR, ".pane .thought pre").is_displayed()
        assert page.texts(".reply")[0].strip().startswith(TEXT)

        page.fill(prompt="And now?", schema=json.dumps({"const": {"rain": False}}), effort="none")
        assert page.run("generate").startswith("Done")
        assert json.loads(page.texts(".reply")[0]) == {"rain": False}
        assert page.texts(".turn h2") == ["system", "user", "assistant", "user"]
        assert page.texts(".user .said") == ["<b>Rain?</b>", "And now?"]
        assert page.texts(".assistant .thought pre") == [REASONING]

        page.click("reset")
        page.fill(prompt="Again", schema='{"not": {}}')
        assert "not cannot be enforced" in page.run("generate")
        assert page.texts(".turn h2") == ["system", "user"]
        assert page.texts("b") == []
