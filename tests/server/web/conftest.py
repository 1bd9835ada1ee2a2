"""One browser, tab and server for each file. The page is behind a proxy with a path prefix."""

import shutil
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.hub import Hub
from tests.support.proxy import Proxy
from tests.support.server import Server, bare_machine, scripted_plugin
from tests.support.tab import KEY, WIDE, Tab
from tests.support.tiny_vlms import VLMS, make_tiny_vlm

CONFIGURATION = """
[server]
api_key = '{key}'
[models.echo]
source = './echo'
engine = 'scripted'
context = 1024
draft_tokens = 0
[models.other]
source = './other'
engine = 'scripted'
draft_tokens = 0
preload = false
[models.tuned]
source = '{tuned}'
adapters = {{ mine = '{adapter}' }}
preload = false
[models.eyes]
source = './eyes'
preload = false
"""
# As if it had been entered, unless the address says otherwise.
WITH_KEY = f"""location.search || !location.host || sessionStorage.setItem(
    `warmlm:${{location.pathname}}:1:key`, JSON.stringify("{KEY}"))"""


@pytest.fixture(scope="module")
def server(tiny, lora, home, tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    for name in ("echo", "other"):
        shutil.copytree(tiny("qwen2").folder, folder / name)
    (folder / "eyes").mkdir()
    make_tiny_vlm(folder / "eyes", VLMS["idefics3"])
    text = CONFIGURATION.format(key=KEY, tuned=tiny("llama").folder, adapter=lora("llama").folder)
    (folder / "c.toml").write_text(text)
    with ExitStack() as stack:
        hub = stack.enter_context(Hub())
        variables = bare_machine(folder) | {"PYTHONPATH": scripted_plugin(folder)}
        started = Server("--config", folder / "c.toml", home=home, HF_ENDPOINT=hub.url, **variables)
        server = stack.enter_context(started)
        server.hub, server.folder, server.openai.api_key = hub, folder, KEY
        server.http.headers["x-api-key"] = KEY
        server.proxy = stack.enter_context(Proxy(server.url))
        yield server
        assert "Traceback" not in server.log


@pytest.fixture
def proxy(server):
    yield server.proxy
    server.proxy.reset()


@pytest.fixture(scope="module")
def window(server):
    """A tab. No page of its browser may raise an error, or ask anything of another server."""
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not on PATH")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=["--disable-gpu"])
        context = browser.new_context(viewport=WIDE, reduced_motion="reduce")
        context.grant_permissions(["clipboard-read", "clipboard-write"])
        context.add_init_script(WITH_KEY)
        urls = (server.url, server.proxy.url, server.proxy.url.replace("127.0.0.1", "localhost"))
        own, faults = (*(f"{url}/" for url in urls), "data:", "blob:"), []
        context.on("weberror", lambda event: faults.append(event.error))
        context.on("request", lambda r: r.url.startswith(own) or faults.append(r.url))
        context.on("dialog", lambda dialog: dialog.accept("renamed"))
        tab = Tab(context.new_page())
        tab.faults = faults
        yield tab
        browser.close()


@pytest.fixture
def tab(window, proxy):
    window.faults.clear()
    if not window.page.url.startswith(proxy.url):
        window.go(f"{proxy.url}/llm/")
    yield window.start_over()
    assert not window.faults


@pytest.fixture
def second_tab(tab):
    other = Tab(tab.page.context.new_page())
    yield other
    other.page.close()
