"""Another process's lock, and what a worker makes of files that change as it loads."""

import errno
import os
from contextvars import copy_context
from types import SimpleNamespace

import pytest
from filelock import FileLock

from warmlm_engines import waiting
from warmlm_engines.kept import kept
from warmlm_engines.protocol import LoadError
from warmlm_engines.stamps import Stamps
from warmlm_engines.worker.startup import observe_loading


@pytest.mark.parametrize("written", ["blob.incomplete", "blob.5f2c90ab.incomplete"])
def test_a_lock_is_waited_for_only_while_its_holder_writes(tmp_path, monkeypatch, written):
    work, polls = tmp_path / written, []

    def sleep(_):
        polls.append(len(polls) < 50 and work.write_text("x" * len(polls)))

    monkeypatch.setattr(waiting, "time", SimpleNamespace(sleep=sleep))
    with (
        FileLock(tmp_path / "lock"),
        pytest.raises(TimeoutError, match="has done nothing for 1 s"),
        waiting.locked(tmp_path / "lock", tmp_path / "blob.incomplete", patience=1),
    ):
        pass
    assert len(polls) == 60


def test_nothing_is_kept_of_a_source_that_changed_while_it_was_read(tmp_path):
    (source := tmp_path / "source").write_text("old")

    def write(partial):
        partial.write_text(source.read_text())
        source.write_text("newer")

    def load():
        spec = SimpleNamespace(files=Stamps().adding(source))
        observe_loading(SimpleNamespace(send=lambda _: None), spec)
        kept(tmp_path / "kept" / "m.gguf", write, origin=source)

    with pytest.raises(LoadError, match="source changed while it was read"):
        copy_context().run(load)
    assert {file.suffix for file in (tmp_path / "kept").iterdir()} <= {".lock"}


def test_only_files_that_are_read_count_as_a_checkpoints(tmp_path):
    (tmp_path / "config.json").write_text("{}")
    stamps = Stamps().adding(tmp_path)
    for name in ("README.md", "results.json", "._config.json", ".DS_Store"):
        (tmp_path / name).touch()
    assert stamps.changed() is None
    (tmp_path / "chat_template.jinja").touch()
    assert stamps.changed() == str(tmp_path / "chat_template.jinja")


def test_a_folder_that_cannot_be_listed_just_now_has_not_changed(tmp_path, monkeypatch):
    (tmp_path / "config.json").write_text("{}")
    stamps = Stamps().adding(tmp_path)

    def scandir(_):
        raise OSError(errno.EMFILE, "Too many open files")

    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", scandir)
        assert stamps.changed() is None
