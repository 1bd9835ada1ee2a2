import pytest

from tests.support.server import ROOT
from warmlm.errors import SettingsError
from warmlm.settings import load_settings


@pytest.fixture
def load(tmp_path):
    def load(text, *args, **overrides):
        (tmp_path / "warmlm.toml").write_bytes(text.encode())
        return load_settings(tmp_path / "warmlm.toml", *args, **overrides)

    return load


def test_every_example_loads():
    examples = list((ROOT / "config").glob("*.toml"))
    assert examples
    assert all(load_settings(example).models for example in examples)


def test_overrides_beat_the_file_and_reach_every_model(load):
    text = '[server]\nport = 1\nhost = "::1"\n[models.a]\nsource = "o/a"\nparallel = 2\nqueue = 3'
    settings = load(text, ["o/b"], server={"port": 2, "host": None}, every_model={"parallel": 4})
    assert (settings.server.host, settings.server.port) == ("::1", 2)
    models = {name: (m.source, m.parallel, m.queue) for name, m in settings.models.items()}
    assert list(models.items()) == [("a", ("o/a", 4, 3)), ("o/b", ("o/b", 4, 128))]


def test_paths_are_relative_to_the_file(load, tmp_path):
    (tmp_path / "my modèles" / "one").mkdir(parents=True)
    text = '\ufeff[models.a]\r\nsource = "my modèles/one"\r\n[models.b]\r\nsource = "b.gguf"\r\n'
    sources = [model.source for model in load(text).models.values()]
    assert sources == [str(tmp_path / "my modèles" / "one"), str(tmp_path / "b.gguf")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[server]\nprot = 1", r"unknown key server.prot \(did you mean port"),
        ("[model.a]", r"unknown key model \(did you mean models"),
        ('[models.a]\nsource = "x"\nrpc = ["y"]', "models.a.rpc.0: .y. is not an address"),
        ('[models.a]\nsource = "x"\nkv_cache = "q3"', "models.a.kv_cache"),
        ('[models.qwen3.5]\nsource = "x"', r'needs quotes: \[models."qwen3.5"\]'),
        ("[models.a]", "models.a.source: Field required"),
        ('[models.a]\nsource = "x"\nparallel = 0', "models.a.parallel"),
        ('[models.a]\nsource = "x"\ncontext = 9\nkv_tokens = 8', "less than context"),
        ("[server\n", "not valid TOML.*line 1"),
    ],
)
def test_a_mistake_is_named(load, text, message):
    with pytest.raises(SettingsError, match=message):
        load(text)


@pytest.mark.parametrize("size", ["12 gb", "12GB", " 12 Gb", "12g", "12000 mb", "12.0GB"])
def test_sizes_as_people_type_them(load, size):
    assert load(f'[server]\nmemory_budget = "{size}"').server.memory_budget == 12 * 10**9


def test_a_tilde_is_the_users_home(load, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "Zoë Ann"))
    settings = load('[server]\nadapter_folders = ["~/a"]\n[models.a]\nsource = "~/m.gguf"')
    assert settings.models["a"].source == str(tmp_path / "Zoë Ann/m.gguf")
    assert settings.server.adapter_folders == (tmp_path / "Zoë Ann/a",)
