import json
import shutil
from pathlib import Path
from random import Random

import gguf
import pytest

from tests.support.layouts import write_gguf
from tests.support.server import Server
from warmlm.errors import SourceError
from warmlm.store.card import read_card
from warmlm.store.footprint import read_footprint
from warmlm.store.gguf_header import _TYPES, read_gguf_header
from warmlm_engines.protocol import Sampling
from warmlm_engines.weights import Weights


@pytest.fixture
def folder(tiny, tmp_path):
    return shutil.copytree(tiny("qwen2").folder, tmp_path / "model")


def test_the_header_agrees_with_the_gguf_package(published):
    path = published("llamacpp", "gemma4")
    reader = gguf.GGUFReader(path)
    fields = reader.fields
    expected = {key: field.contents() for key, field in fields.items() if key[:5] != "GGUF."}
    skipped = dict.fromkeys(["tokenizer.ggml.tokens", "tokenizer.ggml.merges"])
    metadata, tensors = read_gguf_header(path)
    assert metadata == expected | skipped
    assert {name: (t.offset, t.type, t.shape) for name, t in tensors.items()} == {
        t.name: (t.data_offset, t.tensor_type.name, t.data.shape) for t in reader.tensors
    }
    assert all(_TYPES.split()[kind] == kind.name for kind in gguf.GGMLQuantizationType)


def test_a_cut_off_header_is_named(published, tmp_path):
    data, path = published("llamacpp", "gemma4").read_bytes(), tmp_path / "cut.gguf"
    for length in [0, 3, 4, *Random(0).sample(range(5000), 50)]:
        path.write_bytes(data[:length])
        with pytest.raises(SourceError, match=r"cut\.gguf"):
            read_card(path)


@pytest.mark.parametrize("engine", ["llamacpp", "mlx"])
@pytest.mark.parametrize(
    ("name", "layers", "head_size"), [("llama", 2, 16), ("gemma4", 2, 128), ("qwen3_5", 2, 64)]
)
def test_only_full_attention_counts_towards_kv(published, engine, name, layers, head_size):
    footprint = read_card(published(engine, name)).footprint
    keys_and_values, heads, bytes_each = 2, 2, 2
    assert footprint.kv_bytes_per_token == layers * keys_and_values * heads * head_size * bytes_each
    assert footprint.trained_context == 2048


@pytest.mark.parametrize(
    ("stated", "expected"),
    [
        ({"max_new_tokens": 5}, Sampling(temperature=0.7)),
        ({"do_sample": False, "temperature": 0.6}, Sampling(temperature=0)),
        ({"do_sample": True, "top_k": 64, "top_p": None}, Sampling(top_k=64)),
        ({"temperature": 0.6, "repetition_penalty": 1.1}, Sampling(0.6, repetition_penalty=1.1)),
    ],
)
def test_sampling_defaults_come_from_the_generation_config(folder, stated, expected):
    (folder / "generation_config.json").write_text(json.dumps(stated))
    assert read_card(folder).sampling == expected


def test_a_default_that_cannot_work_is_named(folder):
    (folder / "generation_config.json").write_text('{"repetition_penalty": 0}')
    with pytest.raises(SourceError, match=r"generation_config\.json: repetition_penalty"):
        read_card(folder)


def test_gemma_3_is_sized_by_what_its_files_leave_unsaid():
    text = {"model_type": "gemma3_text", "num_hidden_layers": 12, "sliding_window": 1024}
    shape = {"block_count": 12, "context_length": 131_072, "attention.sliding_window": 1024}
    shape |= {"attention.head_count": 4, "attention.key_length": 256}
    header = {"general.architecture": "gemma3"} | {f"gemma3.{k}": v for k, v in shape.items()}
    layer = 2 * 4 * 256 * 2
    for metadata in (text, header):
        found = read_footprint(Weights(Path(), metadata, {}))
        assert (found.trained_context, found.window) == (131_072, 1024)
        assert (found.kv_bytes_per_token, found.window_bytes_per_token) == (2 * layer, 10 * layer)


def test_a_gguf_files_defaults_apply_unless_the_request_has_its_own(tiny, tmp_path):
    path = write_gguf(tiny("gemma4"), tmp_path / "m.gguf", extra=lambda w: w.add_sampling_top_k(1))
    with Server(path, home=tmp_path) as server:

        def distinct(**options):
            reply = server.create(
                "hi", n=4, max_tokens=8, ignore_eos=True, temperature=2, **options
            )
            return len({choice.message.content for choice in reply.choices})

        assert distinct() == 1
        assert distinct(top_k=0) == 4


def test_the_template_is_found_wherever_a_checkpoint_keeps_it(folder):
    (folder / "chat_template.jinja").unlink()
    assert read_card(folder).chat_template is None
    named = [{"name": "tool_use", "template": "a"}, {"name": "default", "template": "b"}]
    for value in ("b", named):
        (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": value}))
        assert read_card(folder).chat_template == "b"
    (folder / "chat_template.jinja").write_text("c")
    assert read_card(folder).chat_template == "c"
