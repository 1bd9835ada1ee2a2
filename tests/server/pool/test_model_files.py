"""Which files are watched as a model's."""

import shutil

from tests.support.tiny_followers import write_checkpoint
from warmlm.pool.model_files import read_stamped
from warmlm.store.card import read_card


def test_a_head_in_a_folder_of_its_own_is_watched_too(tiny, tmp_path):
    folder = shutil.copytree(tiny("qwen3_5").folder, tmp_path / "model")
    (folder / "mtp").mkdir()
    head = write_checkpoint("mtp", tiny("qwen3_5"), folder / "mtp")
    files = read_stamped(folder, lambda: read_card(folder)).files
    assert files.changed() is None
    head.write_bytes(b"another")
    assert files.changed() == str(head)
