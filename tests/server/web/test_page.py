"""The page in headless Chromium."""

import json
import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.calls import CITY, THOUGHT
from tests.support.server import Server, until

KEY = "a-key"


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not on PATH")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def visit(browser):
    """Every visit must raise no error, and ask nothing of another server."""
    page, faults = browser.new_page(), []
    page.on("pageerror", lambda error: faults.append(error))

    def go(server):
        page.on("request", lambda r: r.url.startswith(server.url) or faults.append(r.url))
        page.goto(server.url)
        return page

    yield go
    page.close()
    assert not faults


def say(page, text):
    expect(page.locator(".model option").first).to_be_attached()
    page.get_by_label("Message").fill(text)
    page.keyboard.press("Enter")


def test_a_reply_stays_text_and_its_thought_is_folded(visit, roomy):
    page, markup = visit(roomy), '<img src=x onerror="alert(1)"><b>hi</b>'
    page.get_by_text("System prompt, schema").click()
    page.get_by_label("Thinking").select_option("on")
    say(page, THOUGHT + markup)
    expect(page.locator(".note")).to_contain_text("tokens/s")
    assert page.locator(".text").text_content() == f"the answer{markup}"
    assert page.locator(".log img, .log b").count() == 0
    expect(page.locator(".thought")).to_be_hidden()
    page.locator(".log summary").click()
    expect(page.locator(".thought")).to_have_text("the fox thinks", use_inner_text=True)


def test_the_schema_box(visit, roomy):
    page = visit(roomy)
    page.get_by_text("System prompt, schema").click()
    page.get_by_label("JSON schema").fill("{")
    say(page, '{"city": "Oslo"} and more')
    expect(page.locator("#notice")).to_contain_text("not JSON")
    page.get_by_label("JSON schema").fill(json.dumps(CITY))
    page.get_by_role("button", name="Send").click()
    expect(page.locator(".note")).to_contain_text("tokens/s")
    assert page.locator(".text").text_content() == '{"city": "Oslo"}'


def test_the_plot_moves_with_a_reply_and_stop_ends_it(visit, roomy):
    page = visit(roomy)
    say(page, "#slow" + "z" * 900)
    expect(page.locator("#peak")).to_have_text(re.compile("peak [1-9]"))
    page.get_by_role("button", name="Stop").click()
    expect(page.locator(".note")).to_have_text("stopped")
    until(lambda: not roomy.status()["running"], 30)


def test_behind_a_key_two_adapters_side_by_side_and_unloading(visit, tiny, lora, home):
    flags = ("--adapter", f"mine={lora('llama').folder}", "--api-key", KEY)
    with Server(tiny("llama").folder, *flags, home=home) as server:
        page = visit(server)
        page.get_by_label("API key").fill(KEY)
        page.keyboard.press("Enter")
        page.get_by_label("Side by side").check()
        page.get_by_label("Adapter").nth(1).select_option("mine")
        page.get_by_text("System prompt, schema").click()
        page.get_by_label("Temperature").fill("0")
        page.get_by_label("Max tokens").fill("8")
        say(page, "hi")
        expect(page.locator(".note")).to_contain_text(["8 tokens"] * 2)
        server.openai.api_key = KEY
        expected = [server.say("hi", adapter=a, temperature=0, max_tokens=8) for a in ([], "mine")]
        assert page.locator(".text").all_text_contents() == expected and len(set(expected)) == 2

        expect(page.locator(".facts")).to_contain_text(" MB")
        for button, state in (("Unload", "unloaded"), ("Load", "ready")):
            page.get_by_role("button", name=button, exact=True).click()
            expect(page.locator(".state")).to_have_text(state)
