from warmlm.store.work_folder import work_folder


def test_what_a_killed_writer_left_goes_and_a_living_ones_stays(tmp_path):
    left = [".other.gguf.a1b2c3d4.warmlm-partial", ".m.gguf.a1b2c3d4.partial"]
    foreign = [".notes.a1b2c3d4.partial", ".m.gguf.partial"]
    for name in (*left, *foreign):
        (tmp_path / name).mkdir()
        (tmp_path / name / "file").touch()
    with work_folder(tmp_path / "first.gguf") as living:
        (living / "file").touch()
        with work_folder(tmp_path / "m.gguf"):
            assert (living / "file").exists()
    assert {folder.name for folder in tmp_path.iterdir()} == {*foreign}
