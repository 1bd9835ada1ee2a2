"""The contract suite checks each architecture unquantised; this is the rest of conversion."""

import json
import shutil

import gguf
import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

from tests.support.loading import engine, feed, load, recipe, spec
from tests.support.tiny_models import CONFIGS, make_tiny_model
from warmlm_engines.llamacpp.convert import converted
from warmlm_engines.protocol import LoadError

TOKENS = list(range(5, 105))


@pytest.fixture
def folder(tiny, tmp_path):
    return shutil.copytree(tiny("qwen2").folder, tmp_path / "model")


def error(model, home, path=None, **settings):
    logprobs = feed(load("llamacpp", path or model.folder, home, **settings), 0, 0, TOKENS)
    return abs(logprobs - model.logprobs(TOKENS)[-1]).max()


@pytest.mark.parametrize("name", ["llama", "qwen2", "qwen3"])
def test_q8_stays_near_the_reference(tiny, home, name):
    assert error(tiny(name), home, quantize="q8") < 0.15
    assert list(home.glob(f"converted/{tiny(name).folder.name}-*-q8-v1.gguf"))


def test_q4_keeps_norms_and_embeddings_finer(tiny, home):
    file = gguf.GGUFReader(converted(recipe(tiny("llama").folder, "q4"), home))
    kinds = {tensor.name: tensor.tensor_type.name for tensor in file.tensors}
    names = ["blk.0.ffn_up.weight", "token_embd.weight", "output_norm.weight"]
    assert [kinds[name] for name in names] == ["Q4_0", "Q8_0", "F32"]
    assert error(tiny("llama"), home, quantize="q4") < 1.5


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_shards_in_16_bits_as_transformers_writes_them_today(tiny, tmp_path, dtype):
    model = tiny("llama")
    folder = shutil.copytree(
        model.folder, tmp_path / "model", ignore=shutil.ignore_patterns("*.safetensors")
    )
    narrow = AutoModelForCausalLM.from_pretrained(model.folder, dtype=dtype)
    narrow.save_pretrained(folder, max_shard_size="100KB")
    assert len(list(folder.glob("*.safetensors"))) > 1
    assert "rope_parameters" in json.loads((folder / "config.json").read_text())
    assert error(model, tmp_path, folder) < 0.06


def test_linear_position_scaling(tmp_path):
    config = CONFIGS["llama"] | {"rope_scaling": {"rope_type": "linear", "factor": 4.0}}
    assert error(make_tiny_model(tmp_path / "model", config), tmp_path) < 0.01


def test_a_tokenizer_that_llama_cpp_cannot_reproduce_still_serves(tiny, folder, tmp_path):
    shutil.copy(tiny("gemma4").folder / "tokenizer.json", folder)
    assert error(tiny("qwen2"), tmp_path, folder) < 0.01
    with pytest.raises(LoadError, match="no vocabulary"):
        engine("llamacpp").tokenizer(
            spec("llamacpp", converted(recipe(folder), tmp_path), tmp_path)
        )


@pytest.mark.parametrize(("engine_name", "quantize"), [("llamacpp", "q8"), ("mlx", "none")])
def test_real_weights_agree_with_the_reference(smollm, home, engine_name, quantize):
    tokenizer = engine(engine_name).tokenizer(spec(engine_name, smollm, home))
    tokens = tokenizer.encode("<|im_start|>user\nName a fruit.<|im_end|>\n<|im_start|>assistant\n")
    reference = AutoModelForCausalLM.from_pretrained(smollm, dtype=torch.float32)
    with torch.no_grad():
        expected = reference(torch.tensor([tokens])).logits[0, -1].log_softmax(-1).numpy()
    logprobs = feed(load(engine_name, smollm, home, quantize=quantize), 0, 0, tokens)
    divergence = np.sum(np.exp(expected) * (expected - logprobs))
    assert divergence < 0.02


def test_a_checkpoint_is_converted_once_and_again_when_it_changes(folder, tmp_path):
    first = converted(recipe(folder), tmp_path)
    written = first.stat().st_mtime_ns
    assert converted(recipe(folder), tmp_path).stat().st_mtime_ns == written
    (folder / "model.safetensors").touch()
    assert converted(recipe(folder), tmp_path) != first


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"model_type": "gemma4"}, "gemma4"),
        ({"quantization_config": {"quant_method": "awq"}}, "quantization_config"),
        ({"use_sliding_window": True}, "use_sliding_window"),
        ({"hidden_act": "gelu"}, "gelu"),
        ({"rope_scaling": {"type": "dynamic", "factor": 2}}, "dynamic"),
        ({"rope_scaling": {"type": "yarn", "factor": 2, "beta_fast": 4}}, "beta_fast"),
    ],
)
def test_what_was_never_checked_is_refused_with_advice(folder, tmp_path, change, named):
    (folder / "config.json").write_text(json.dumps(CONFIGS["qwen2"] | change))
    with pytest.raises(LoadError, match=f"{named}.*use a GGUF build"):
        engine("llamacpp").tokenizer(spec("llamacpp", folder, tmp_path))


def test_cut_off_weights_are_named_and_leave_no_file(folder, tmp_path):
    weights, planned = folder / "model.safetensors", recipe(folder)
    weights.write_bytes(weights.read_bytes()[:-100])
    with pytest.raises(LoadError, match="safetensors is cut short"):
        converted(planned, tmp_path)
    assert {file.suffix for file in (tmp_path / "converted").iterdir()} <= {".lock"}
