"""One file's download, as whoever waits for it sees it."""

from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context

from warmlm.store import download
from warmlm_engines.waiting import OBSERVER, Observer


def test_progress_that_xet_reports_from_its_own_thread_keeps_a_load_alive(tmp_path, monkeypatch):
    def fetch(*_, tqdm_class, **__):
        with ThreadPoolExecutor(1) as xet:
            list(xet.map(tqdm_class().update, (5, 7)))

    monkeypatch.setattr(download, "hf_hub_download", fetch)
    monkeypatch.setattr(download, "write_receipt", lambda _: None)
    blob = tmp_path / "models--org--m" / "blobs" / ("0" * 64)
    noted, context = [], copy_context()
    context.run(OBSERVER.set, Observer(noted.append, lambda: None))
    context.run(download.HubFile("org/m", "main", "m.gguf", 65 * 10**9, blob).download)
    assert [activity.mark for activity in noted] == [0, 5, 12]
