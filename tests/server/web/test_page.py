"""The page in headless Chromium. The model `echo` repeats the last message."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.support.calls import CITY, THOUGHT
from tests.support.picture_files import data_url, flag, saved
from tests.support.proxy import CHAT
from tests.support.server import until
from tests.support.tab import KEY, LONG, WIDE, turns
from warmlm.api.openai.chat_completions.request import ChatRequest

CODE = 'def f():\n\n    return "<b>"  # so'
MARKDOWN = f"""# Title

1. **one**

2. two

| a | b |
|---|--:|
| $x^2$ | 2 |

```python
{CODE}
```

<img src=x onerror="alert(1)"><script>alert(2)</script>

![cat](/cat.png) ![dog](http://example.invalid/dog.png) [run](javascript:alert(3))
$\\href{{javascript:alert(4)}}{{y}} \\style{{position:fixed}}{{z}}$"""


def test_markdown_is_shown_and_a_models_html_and_pictures_are_not(tab, server):
    tab.say(MARKDOWN)
    text = tab.texts
    assert text.locator("h1, ol > li strong, td.right, msup").all_text_contents() == [
        *("Title", "one", "x2", "2")
    ]
    assert text.locator("pre .keyword").all_text_contents() == ["def", "return"]
    tab.button("Copy the code").click()
    assert until(lambda: tab.page.evaluate("navigator.clipboard.readText()")) == CODE
    assert '<img src=x onerror="alert(1)"><script>' in text.text_content()
    assert text.locator("img, script, b, [style], math [href]").count() == 0
    links = text.locator("a").evaluate_all("all => all.map((a) => [a.href, a.rel])")
    assert links == [["http://example.invalid/dog.png", "noopener noreferrer"]]
    assert "/page/markdown" not in server.log


def test_a_thinking_models_stream(tab, proxy):
    tab.set_options(thinking="on")
    tab.send(f"#slow{THOUGHT}\n\n- a\n\n- b\n\nc\n\nd\n\n" + "z" * 600)
    expect(tab.replies.locator("summary")).to_contain_text(re.compile("Th(inking|ought)"))
    expect(tab.texts).to_contain_text("zz")
    # It is Markdown while it grows, with each block once.
    expect(tab.texts.locator("> *")).to_have_text(["the answer", "ab", "c", "d", re.compile("z+")])
    expect(tab.button("Stop")).to_be_visible()
    expect(tab.page.locator("#peak")).to_have_text(re.compile("peak [1-9]"))
    expect(tab.page.locator(".thought")).to_be_hidden()
    tab.replies.locator("summary").click()
    expect(tab.page.locator(".thought")).to_have_text("the fox thinks")

    tab.reload()
    expect(tab.texts).to_contain_text("the answerabcd")
    expect(tab.replies).to_contain_text(re.compile("Unfinished|broke"))
    tab.set_options(thinking="off")
    tab.say("go on")
    reply = proxy.chats[-1]["messages"][1]
    assert reply["reasoning_content"].strip() == "the fox thinks"
    assert reply["content"].startswith("the answer\n\n- a")


def test_an_edit_and_a_new_reply_are_versions_and_the_shown_one_is_sent(tab, proxy):
    tab.say("one")
    tab.say("two")
    tab.button("Edit what you wrote").first.click()
    tab.page.get_by_label("Edited text").first.fill("uno")
    tab.reload().page.get_by_label("Edited text").first.press("Enter")
    expect(tab.texts).to_have_text(["uno"])
    tab.settle()
    tab.button("Regenerate the reply").dblclick()
    expect(tab.page.locator(".versions")).to_have_text("3 / 3")
    tab.settle()
    assert [turns(body) for body in proxy.chats[2:]] == [[("user", "uno")]] * 2

    tab.button("Earlier version").press("Enter")
    tab.page.keyboard.press("Enter")
    expect(tab.texts).to_have_text(["one", "two"])
    tab.button("Delete this message and its reply").first.click()
    tab.button("Edit the reply").click()
    tab.page.get_by_label("Edited text").fill("deux")
    tab.button("Save").click()
    expect(tab.replies).to_contain_text("Edited by you")
    tab.say("three")
    assert turns(proxy.chats[-1]) == [("user", "two"), ("assistant", "deux"), ("user", "three")]


def test_a_stop_before_any_answer_leaves_no_empty_turn(tab, proxy):
    proxy.fault, proxy.faulty = "frozen", CHAT
    tab.send("first")
    expect(tab.replies).to_contain_text("Waiting for the model")
    tab.page.keyboard.press("Escape")
    expect(tab.replies).to_contain_text("Stopped before any answer")
    expect(tab.box).to_be_focused()
    proxy.fault = None
    tab.say("second")
    assert turns(proxy.chats[-1]) == [("user", "first"), ("user", "second")]
    expect(tab.texts.last).to_have_text("second")


def test_double_clicks_do_one_thing_and_the_focus_stays_in_the_box(tab, proxy, server):
    tab.box.fill(LONG)
    tab.button("Send").dblclick()
    expect(tab.texts).to_contain_text("zz")
    expect(tab.box).to_be_focused()
    tab.send("a draft")
    tab.button("Stop").dblclick(delay=50)
    expect(tab.replies).to_contain_text("Stopped.")
    expect(tab.box).to_have_value("a draft")
    expect(tab.box).to_be_focused()
    assert len(proxy.chats) == 1
    until(lambda: not server.status("echo")["running"])

    tab.button("Send").press("Enter")
    expect(tab.page.locator("#announcer")).to_have_text("echo: a draft")
    expect(tab.box).to_be_focused()


def test_what_is_on_screen_is_sent_when_a_stream_ends_early_or_one_lane_fails(tab, proxy, server):
    proxy.cut_after = 3
    tab.say("z" * 50)
    expect(tab.replies).to_contain_text("The connection broke before the end. Regenerate")
    part = tab.texts.text_content()
    assert 0 < len(part) < 50

    proxy.cut_after = None
    tab.button("Side by side").click()
    tab.choose("Second model", "other")
    (broken := server.folder / "other" / "broken").touch()
    tab.say("both")
    expect(tab.replies.last).to_contain_text("the weights are broken")
    broken.unlink()
    tab.say("again")
    sent = {body["model"]: [text for _, text in turns(body)] for body in proxy.chats[-2:]}
    assert sent == {
        "echo": ["z" * 50, part, "both", "both", "again"],
        "other": ["z" * 50, part, "both", "again"],
    }
    assert tab.texts.all_text_contents() == [part, "both", "", "again", "again"]


@pytest.mark.parametrize(
    ("fault", "words"), [("down", "cannot be reached"), ("frozen", "not answering"), (502, "(502)")]
)
def test_an_outage_is_shown_until_the_server_is_back(tab, proxy, fault, words):
    proxy.fault = fault
    expect(tab.page.locator("#pool")).to_contain_text(words)
    expect(tab.page.locator("#models .state")).to_have_text(["unknown"] * 4)
    if fault != "frozen":
        tab.send("hello")
        expect(tab.notice).to_contain_text(words)
        expect(tab.notice).to_contain_text("Check that warmlm is running")
        expect(tab.box).to_have_value("hello")
    proxy.reset()
    expect(tab.page.locator("#models .state").first).to_have_text("ready")
    expect(tab.page.locator(".alert:visible")).to_have_count(0)


def test_a_refusal_says_what_to_do_and_gives_the_message_back(tab, proxy):
    answer = '{"city": "*Oslo*"}'
    for options, text, words in [
        ({"temperature": "3"}, "hi", "Temperature must be a number from 0 to 2. Correct it in"),
        ({"temperature": "", "max_tokens": "1,000"}, "hi", "Max tokens must be a whole number"),
        ({"max_tokens": ""}, "z" * 1100, "holds 1,024. Shorten your message"),
        ({"schema": "{"}, "hi", "The schema is not JSON"),
        ({"schema": '{"type":"objekt"}'}, answer, '"type" is not valid, or cannot be enforced'),
    ]:
        tab.set_options(**options)
        tab.send(text)
        expect(tab.notice).to_contain_text(words)
        expect(tab.box).to_have_value(text)
        expect(tab.replies).to_have_count(0)

    tab.set_options(relaxed="yes")
    tab.say(answer)
    expect(tab.replies).to_contain_text('"type" at # was not enforced')
    proxy.buffers = True
    tab.set_options(schema=json.dumps(CITY), relaxed="")
    tab.say(f"{answer} and more")
    assert tab.texts.last.locator("code").text_content() == answer
    tab.set_options(schema="", max_tokens="2")
    tab.say("z" * 50)
    expect(tab.replies.last).to_contain_text("cut short by Max tokens")


def test_a_reply_is_continued_from_its_last_word(tab, proxy):
    tab.set_options(max_tokens="3", thinking="off")
    tab.say("abcdefgh")
    part = tab.texts.text_content()
    tab.set_options(max_tokens="")
    tab.button("Continue the reply").click()
    expect(tab.texts).to_have_text("abcdefgh")
    assert turns(proxy.chats[-1]) == [("user", "abcdefgh"), ("assistant", part)]
    expect(tab.page.locator(".versions:visible, .problem:visible")).to_have_count(0)


def test_the_server_knows_every_number_among_the_options(tab):
    names = tab.page.locator("#options [inputmode]").evaluate_all("all => all.map((e) => e.name)")
    assert "top_k" in names and set(names) <= ChatRequest.model_fields.keys()


def test_only_the_pages_files_pass_a_proxy_that_changes_the_host(server):
    paths, headers = ("/static/main.js", "/admin/models"), {"origin": "https://proxy.test"}
    assert [server.http.get(path, headers=headers).status_code for path in paths] == [200, 403]


def test_wrong_keys_and_then_the_right_one_without_a_proxy(tab, server):
    tab.page.goto(f"{server.url}/?no-key")
    field = tab.page.get_by_label("API key")
    for key, words in [("wrong", "That key is wrong"), ("ключ", "only Latin letters"), (KEY, "")]:
        expect(field).to_be_focused()
        tab.page.keyboard.type(key)
        tab.page.keyboard.press("Enter")
        if words:
            expect(tab.page.get_by_role("dialog")).to_contain_text(words)
    tab.ready().choose("Model", "echo")
    tab.say("in")
    expect(tab.texts).to_have_text("in")


def test_two_adapters_side_by_side_and_the_pools_buttons(tab, server):
    tab.choose("Model", "tuned")
    tab.button("Side by side").click()
    tab.set_options(temperature="0", max_tokens="8")
    tab.say("hi")
    expect(tab.replies.locator("> h2")).to_have_text(["tuned no adapter", "tuned mine"])
    options = {"model": "tuned", "temperature": 0, "max_tokens": 8}
    expected = [server.say("hi", adapter=adapter, **options) for adapter in ([], "mine")]
    (turn,) = [each for each in tab.stored() if each.get("text") == "hi"]
    assert [reply["content"] for reply in turn["replies"]] == expected and len(set(expected)) == 2

    tab.open_pool()
    for action, state in (("Unload", "unloaded"), ("Load", "ready")):
        tab.button(f"{action} tuned").click()
        expect(tab.page.locator("#models .state").nth(2)).to_have_text(state)


def test_pictures_by_paste_and_drop(tab, proxy):
    png, jpeg = saved(flag()), saved(flag(), "jpeg")
    tab.give("drop", "a.pdf", "application/pdf", b"%PDF-1.7")
    expect(tab.notice).to_contain_text("a.pdf cannot be attached")
    tab.give("paste", "a.png", "image/png", png)
    expect(tab.page.get_by_role("img", name="a.png")).to_be_visible()
    tab.give("drop", "b.jpg", "image/jpeg", jpeg)
    tab.give("drop", "c.png", "image/png", b"no picture")
    expect(tab.page.locator("#attachments li")).to_have_count(3)
    tab.send("what?")
    expect(tab.notice).to_contain_text("This model cannot see pictures")
    tab.choose("Model", "eyes")
    tab.set_options(max_tokens="2")
    tab.box.press("Enter")
    expect(tab.notice).to_contain_text("A picture cannot be read")
    tab.button("Remove c.png").click()
    tab.say("what?")
    expect(tab.replies).to_contain_text("2 tokens")
    *pictures, text = proxy.chats[-1]["messages"][0]["content"]
    urls = [each["image_url"]["url"] for each in pictures]
    assert (urls, text["text"]) == ([data_url(png), data_url(jpeg, "image/jpeg")], "what?")
    expect(tab.reload().page.locator(".said img:visible")).to_have_count(2)


def test_a_pull_shows_its_progress_also_through_a_buffer_and_a_reload(tab, proxy, server, tiny):
    files = {file.name: file.read_bytes() for file in tiny("llama").folder.iterdir()}
    hub, pulls = server.hub, tab.page.locator("#pulls")
    hub.repositories |= {"org/quick": files, "org/slow": files}

    tab.open_pool()

    def pull(name):
        tab.page.get_by_label("Name on Hugging Face").fill(name)
        tab.button("Pull").click()

    pull("org/none")
    expect(pulls.locator(".error")).to_contain_text("org/none")
    tab.button("Dismiss the pull of org/none").click()
    pull("org/quick")
    expect(pulls).to_contain_text("It is served as org/quick")
    tab.choose("Model", "org/quick")
    assert server.http.delete("/admin/models/org/quick?files=true").is_success

    hub.stall_after = 1000
    progress = re.compile(r"\w: \d+ [kM]B of \d+ kB")
    pull("org/slow")
    expect(pulls).to_contain_text(progress)
    proxy.buffers = True
    tab.reload()
    expect(pulls).to_contain_text(progress)
    server.http.delete("/admin/pulls/org/slow")
    expect(pulls).to_contain_text("was cancelled")


def test_in_a_small_window_a_panel_takes_the_chats_place(tab):
    tab.say(f"{'w' * 150}\n\n```\n{'c' * 150}\n```")
    tab.button("Side by side").click()
    overflows = "all => all.filter((each) => each.scrollWidth > each.clientWidth).length"
    try:
        for width, height in [(375, 553), (740, 360)]:
            tab.page.set_viewport_size({"width": width, "height": height})
            expect(tab.box).to_be_in_viewport(ratio=1)
            tab.set_options(schema="{}")
            expect(tab.page.locator("#log")).to_be_hidden()
            expect(tab.page.get_by_label("JSON schema")).to_be_in_viewport()
            assert not tab.page.locator("html, #log, #options").evaluate_all(overflows)
            tab.page.keyboard.press("Escape")
            expect(tab.box).to_be_focused()
    finally:
        tab.page.set_viewport_size(WIDE)
