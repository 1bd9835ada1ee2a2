"""What the page keeps in the browser. The model `echo` repeats the last message."""

import json
import os

from playwright.sync_api import expect

from tests.support.tab import LONG, turns


def test_chats_options_and_drafts_outlast_a_reload(tab, proxy):
    tab.say("apples")
    tab.box.fill("about apples")
    tab.button("New chat").click()
    tab.set_options(system="Be brief.", temperature="0,5")
    tab.say("pears")
    tab.box.fill("a draft")
    tab.give("drop", "notes.txt", "text/plain", "one\r\n```\r\n".encode("utf-16"))
    expect(tab.button("Remove notes.txt")).to_be_visible()

    tab.reload()
    expect(tab.texts).to_have_text(["pears"])
    expect(tab.box).to_have_value("a draft")
    expect(tab.page.get_by_label("System prompt")).to_have_value("Be brief.")
    tab.box.press("Enter")
    expect(tab.replies).to_have_count(2)
    tab.settle()
    assert proxy.chats[-1]["temperature"] == 0.5
    assert turns(proxy.chats[-1]) == [
        *(("system", "Be brief."), ("user", "pears"), ("assistant", "pears")),
        ("user", "notes.txt:\n````\none\n```\n````\n\na draft"),
    ]

    chats = tab.page.locator("#chat-list a")
    tab.page.keyboard.press("ControlOrMeta+k")
    tab.page.keyboard.type("APPLE")
    expect(chats).to_have_text(["apples"])
    chats.click()
    expect(tab.box).to_have_value("about apples")
    expect(tab.page.get_by_label("System prompt")).to_have_value("")
    tab.button("Rename apples").click()
    tab.button("Delete renamed").click()
    expect(chats).to_have_count(0)
    stored = json.dumps([tab.stored(), tab.page.evaluate("localStorage")])
    assert "pears" in stored and "apples" not in stored


def test_two_tabs_in_one_chat_lose_nothing(tab, second_tab):
    tab.say("start")
    tab.box.fill("their draft")
    expect(second_tab.go(tab.page.url).box).to_have_value("their draft")
    tab.send(LONG)
    expect(second_tab.texts.last).to_contain_text("zz")
    second_tab.box.press("Enter")
    expect(tab.texts.last).to_have_text("their draft")
    second_tab.box.fill("theirs")
    tab.box.fill("ours")
    tab.button("Stop").click()
    for each, draft in [(tab, "ours"), (second_tab.reload(), "theirs")]:
        expect(each.said).to_have_text(["start", LONG, "their draft"])
        expect(each.replies.nth(1)).to_contain_text("Stopped.")
        expect(each.box).to_have_value(draft)


def test_a_full_quota_is_told_and_what_waits_is_written_when_there_is_room(tab, server):
    # The browser remembers for a while that an origin had room, so this one is new to it.
    origin = server.proxy.url.replace("127.0.0.1", "localhost")
    browser = tab.page.context.new_cdp_session(tab.page)
    browser.send("Storage.overrideQuotaForOrigin", {"origin": origin, "quotaSize": 100_000})
    tab.go(f"{origin}/full/").start_over()
    tab.give("drop", "big.png", "image/png", os.urandom(200_000))
    expect(tab.page.locator("#unsaved")).to_contain_text("storage is full")
    (file,) = json.loads(tab.exported().read_text())["records"]
    assert len(file["data"]) > 200_000

    browser.send("Storage.overrideQuotaForOrigin", {"origin": origin})
    tab.send("what?")
    expect(tab.page.locator("#unsaved")).to_be_hidden()
    expect(tab.notice).to_contain_text("cannot see")
    expect(tab.reload().box).to_have_value("what?")
    assert json.loads(tab.exported().read_text())["records"].count(file) == 1


def test_damage_hides_only_its_own_turn_and_an_export_can_be_imported(tab, proxy):
    tab.go(f"{proxy.url}/damaged/").start_over()
    for text in ("one", "two", "three"):
        tab.say(text)
    two = next(each for each in tab.stored() if each["text"] == "two")
    odd = [two | {"replies": [None]}, two | {"id": "later", "version": 2}]
    tab.stored(*odd)
    tab.page.evaluate("""() => [localStorage, sessionStorage].forEach((kept) =>
        Object.keys(kept).forEach((key, n) => (kept[key] = n % 2 ? "{" : '{"lanes":[7]}')))""")
    expect(tab.reload().texts).to_have_text(["one", "three"])
    expect(tab.page.locator("#unreadable")).to_contain_text("cannot be read: 2")
    file = tab.exported()
    assert all(each in json.loads(file.read_text())["records"] for each in odd)

    tab.go(f"{proxy.url}/elsewhere/").page.locator("#import-file").set_input_files(file)
    expect(tab.page.locator("#import-notice")).to_contain_text("imported: 2. Damaged")
    tab.page.get_by_role("link", name="one").click()
    expect(tab.texts).to_have_text(["one", "three"])
