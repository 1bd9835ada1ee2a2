import json
import shutil

import peft
import pytest

from tests.support.adapters import make_adapter
from tests.support.loading import fitted
from tests.support.tiny_models import CONFIGS, make_tiny_model
from warmlm.errors import SourceError
from warmlm.store.adapter import AdapterCard, read_adapter
from warmlm.store.adapter_fit import names_another_base
from warmlm.store.source import parse_source

QUERIES = {"r": 2, "target_modules": ["q_proj"]}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"use_dora": True}, "use_dora"),
        ({"modules_to_save": ["lm_head"]}, "modules_to_save"),
        ({"lora_bias": True}, "lora_bias"),
        ({"bias": "all"}, "bias"),
        ({"init_lora_weights": "pissa"}, "changed the base model too"),
        ({"target_modules": ["embed_tokens"]}, "not on embeddings"),
    ],
)
def test_what_is_more_than_lora_is_refused_with_the_reason(tiny, tmp_path, options, reason):
    model = type(tiny("llama").module).from_pretrained(tiny("llama").folder)
    peft.get_peft_model(model, peft.LoraConfig(**QUERIES | options)).save_pretrained(tmp_path)
    with pytest.raises(SourceError, match=reason):
        read_adapter(tmp_path)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"head_dim": 32}, "q_proj is 64 by 64 in it, and 128 by 64 in this model"),
        ({"num_hidden_layers": 1}, "layers.1.self_attn.q_proj, which this model does not have"),
        ({"num_hidden_layers": 3}, "ends at layer 1"),
    ],
)
def test_one_made_for_another_shape_is_refused(tiny, tmp_path, change, reason):
    adapter = make_adapter(tiny("llama"), tmp_path / "adapter", **QUERIES)
    other = make_tiny_model(tmp_path / "model", CONFIGS["llama"] | change)
    with pytest.raises(SourceError, match=f"another base.*{reason}"):
        fitted(adapter.folder, other.folder)


def test_builds_of_a_base_count_as_that_base_and_siblings_do_not():
    card = AdapterCard(None, "unsloth/Qwen3-4B-unsloth-bnb-4bit")
    served = ["Qwen/Qwen3-4B-GGUF", "mlx-community/Qwen3-4B-4bit", "Qwen/Qwen3-4B-Base"]
    assert [names_another_base(card, name) for name in served] == [False, False, True]


def test_a_config_saved_on_windows_reads_the_same(lora, tmp_path):
    folder = shutil.copytree(lora("llama", "rslora").folder, tmp_path / "a")
    before, file = read_adapter(folder).adapter, folder / "adapter_config.json"
    text = json.dumps(json.loads(file.read_text()), indent=1)
    file.write_text(text, encoding="utf-8-sig", newline="\r\n")
    after = read_adapter(folder).adapter
    assert after.deltas == before.deltas
    assert after.key != before.key


def test_a_mistyped_path_is_not_taken_for_a_repository(tmp_path, monkeypatch):
    (tmp_path / "adapters").mkdir()
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SourceError, match="no file or folder"):
        parse_source("adapters/typo", adapter=True)


def test_a_pickled_adapter_is_never_opened(tmp_path):
    for name in ("adapter_config.json", "adapter_model.bin"):
        (tmp_path / name).touch()
    with pytest.raises(SourceError, match="save it as safetensors"):
        parse_source(str(tmp_path), adapter=True)
