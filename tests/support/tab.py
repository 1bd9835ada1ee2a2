"""The web page in a browser's tab, as a user works it."""

from playwright.sync_api import expect

KEY = "a-key"
WIDE = {"width": 1024, "height": 600}
# A message whose echo takes a while.
LONG = "#slow" + "z" * 600
START_OVER = """async () => {
    const files = ["chat/chat", "chat/setup", "storage/remembered"];
    const [chat, setup, kept] = await Promise.all(files.map((f) => import(`./static/${f}.js`)));
    chat.stop();
    kept.forget("draft:");
    chat.open("");
    setup.changeSetup({ lanes: [{ model: "echo", adapter: "" }], options: {} });
}"""
# Takes a file as the browser would hand it over.
GIVE = """([kind, name, type, bytes]) => {
    const data = new DataTransfer();
    data.items.add(new File([new Uint8Array(bytes)], name, { type }));
    const init = { bubbles: true, cancelable: true, clipboardData: data, dataTransfer: data };
    document.body.dispatchEvent(new (kind == "paste" ? ClipboardEvent : DragEvent)(kind, init));
}"""
IN_DATABASE = """(records) => new Promise((resolve) => {
    indexedDB.open(`warmlm:${location.pathname}`).onsuccess = ({ target: { result } }) => {
        const store = result.transaction("records", "readwrite").objectStore("records");
        records.forEach((record) => store.put(record));
        store.getAll().onsuccess = ({ target }) => resolve(target.result);
        result.close();
    };
})"""


class Tab:
    def __init__(self, page):
        self.page = page
        self.box = page.get_by_label("Message", exact=True)
        self.replies, self.texts = page.locator(".reply"), page.locator(".reply .text")
        self.said, self.notice = page.locator(".user"), page.locator("#notice")

    def go(self, url):
        self.page.goto(url)
        return self.ready()

    def start_over(self):
        """A new chat with `echo`, for a fraction of what loading the page costs."""
        self.page.evaluate(START_OVER)
        return self

    def reload(self):
        self.page.reload()
        return self.ready()

    def ready(self):
        expect(self.page.locator("#models li").first).to_be_attached()
        return self

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def choose(self, label, value):
        self.page.get_by_label(label, exact=True).select_option(value)

    def open_pool(self):
        if not self.page.locator("#pool").is_visible():
            self.button("Pool").click()

    def set_options(self, **values):
        if not self.page.locator("#options").is_visible():
            self.page.locator("[aria-controls=options]").click()
        for name, value in values.items():
            control = self.page.locator(f"#options [name={name}]")
            (control.select_option if name in ("thinking", "relaxed") else control.fill)(value)

    def send(self, text):
        self.box.fill(text)
        self.box.press("Enter")

    def say(self, text):
        self.send(text)
        expect(self.said.last).to_have_text(text)
        self.settle()

    def give(self, kind, name, media_type, data):
        """Paste or drop a file."""
        self.page.evaluate(GIVE, [kind, name, media_type, list(data)])

    def stored(self, *added):
        return self.page.evaluate(IN_DATABASE, list(added))

    def exported(self):
        with self.page.expect_download() as download:
            self.button("Export").first.click()
        return download.value.path()

    def settle(self):
        """Wait until every reply has ended, and is shown as Markdown."""
        expect(self.page.locator("#stop:visible, [data-pending]")).to_have_count(0)


def turns(body):
    """A request's messages, as pairs."""
    return [(message["role"], message["content"]) for message in body["messages"]]
