"""Each parser of ours reads input that is nearly right, or refuses it in words meant for users."""

import json
import re
import shutil
from random import Random

import numpy as np
import pytest
from pydantic import TypeAdapter, ValidationError
from safetensors.numpy import save_file

from tests.support.calls import CITY
from tests.support.grammars import Exchange, compiler, tool
from tests.support.mutations import EFFORT, mangled, mutated
from tests.support.server import ROOT
from warmlm.api.ollama.keep_alive import KeepAlive
from warmlm.chat.conversation import GivenGrammar, Message
from warmlm.chat.raw_grammar import raw_grammar
from warmlm.chat.schemas.lark_pattern import lark_pattern
from warmlm.chat.template import Template
from warmlm.errors import SourceError, WarmlmError
from warmlm.markdown.blocks import blocks
from warmlm.pool.engine_choice import described_engines
from warmlm.pool.memory.estimate import Estimator
from warmlm.pool.memory.sizing import choose_sizes
from warmlm.settings import ModelSettings, load_settings
from warmlm.store.adapter import read_adapter
from warmlm.store.adapter_fit import fit_adapter
from warmlm.store.card import read_card
from warmlm.store.go_template.translation import to_jinja
from warmlm.store.names import change_names
from warmlm.store.pooling import embedding_width
from warmlm.store.source import parse_source
from warmlm_engines.protocol import Device
from warmlm_engines.sampling.grammar import GrammarError

GO = """{{- /* a */ -}}{{ $n := -1 }}{{ range $i, $m := .Messages }}{{ if eq $m.Role "user" }}
{{ $n = $i }}{{ else if and .ToolCalls (gt $i 0) }}{{ range .ToolCalls }}{{ .Function | json }}
{{ break }}{{ end }}{{ else }}{{ printf "%q\\n" (slice .Content 0 1) }}{{ end }}{{ end }}
{{- with .Tools }}{{ index . 0 }}{{ `"` }}{{ end }}"""
LARK = r"""start: "# (a)" LF entry+ [END] // b
?entry: "- " /[^\/\n]+/ LF -> plain
      | INT "." (" " | "\t") /yes|no/i
END: "\"end\""
%import common.LF
%import common.INT"""
GBNF = r"""# (a)
root ::= (item ", "?){1,3} "\x21\u00e9\n" | my-list
item ::= [^\]a-c\n]+ . | "\"" [0-9]{2}
my-list ::= "(" (item | my-list)* ")" |"""
SETTINGS = """
[models."a.b"]
source = "~/m.gguf"
adapters = { x = "adapters/x" }
kv_cache = { k = "q8", v = "q4" }
draft = "org/small:Q8_0"
rpc = ["127.0.0.1:5"]
"""
MARKDOWN = r"""# okapi
> 1. [ ] *okapi* [okapi](/a) https://a.test/okapi `okapi`

| okapi | okapi |
|:--|--:|
| `okapi | okapi` | $\frac{1}{2} 5% \text{okapi}$<br>okapi |

```python okapi
print("okapi")
```
$$
x^2 - \text{okapi}
$$"""
NAMES = {
    "version": 1,
    "made": {
        "a": {
            "base": "b",
            "source": "org/b",
            "modified": "2025-01-01T00:00:00",
            "presets": {"sampling": {"top_k": 1}, "stop": ["x"], "messages": [["user", "hi"]]},
        }
    },
    "pulled": [{"name": "b", "spelling": "B", "server": ""}],
}
# Python's own parser warns of the mangled literals.
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::SyntaxWarning")
TOOLS = (tool("sun", CITY),)


def fuzz(read, seeds, change, tries, refusals=WarmlmError):
    """Some tries must be read and some refused, or the changes are too large or too small."""
    random, refused = Random(EFFORT), 0
    for _ in range(tries * EFFORT):
        given = change(random.choice(seeds), random)
        try:
            read(given)
        except refusals:
            refused += 1
        except Exception as error:
            error.add_note(f"The input was {given!r}")
            raise
    assert 0 < refused < tries * EFFORT


def test_go_templates():
    def read(text):
        try:
            source = to_jinja(text)
        except ValueError as error:
            raise SourceError from error
        Template(source, "", "").render([Message("user", "hi")], tools=TOOLS)

    fuzz(read, [GO], mangled, 100)


def test_chat_templates(corpus):
    def read(source):
        exchange = Exchange(None, source, tools=TOOLS)
        exchange.accepts("Hello.")
        exchange.parse(["Hello."], exchange.plan.thinking)

    sources = [file.read_text() for file in sorted(corpus.glob("templates/*.jinja"))]
    fuzz(read, sources, mangled, 8)


def test_lark_grammars_of_custom_tools():
    def read(text):
        if (pattern := lark_pattern(text)) is None:
            raise WarmlmError
        schema = {"properties": {"input": {"type": "string", "pattern": f"^(?:{pattern})$"}}}
        Exchange("qwen-xml", tools=(tool("patch", schema),)).accepts("")

    fuzz(read, [LARK], mangled, 60)


def test_markdown():
    """No text is refused, and none of its words is lost."""

    def shown(node):
        if isinstance(node, str):
            return node
        assert node[0] not in ("script", "style", "img")
        return " ".join([*node[1].values(), "".join(map(shown, node[2]))])

    random = Random(EFFORT)
    for text in (mangled(MARKDOWN, random) for _ in range(150 * EFFORT)):
        words = "".join(shown(node) for _, node in json.loads(json.dumps(blocks(text))))
        assert re.sub(r"\s", "", words).count("okapi") >= text.count("okapi"), text


def test_gbnf_grammars():
    def read(text):
        compiler().matcher(raw_grammar(GivenGrammar("gbnf", (text,), "grammar"))[0])

    # Only a grammar without recursion is written as one lexeme.
    seeds = [GBNF, GBNF.replace("item | my-list", "item")]
    fuzz(read, seeds, mangled, 150, (WarmlmError, GrammarError))


def test_durations():
    def read(text):
        assert TypeAdapter(KeepAlive).validate_python(text) < 1e10

    fuzz(read, ["1h30m", "-1.5s", "300", ".5ms"], mangled, 100, ValidationError)


def test_sources(tmp_path, monkeypatch):
    for name in ("HOME", "WARMLM_HOME", "OLLAMA_MODELS"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.chdir(tmp_path)
    seeds = ["hf.co/org/name:Q4_K_M", "ollama:a/b:c", "./a-00001-of-00002.gguf", "~/m"]
    fuzz(parse_source, seeds, mangled, 200)


def test_settings(tmp_path):
    def read(text):
        (tmp_path / "c.toml").write_text(text)
        load_settings(tmp_path / "c.toml")

    examples = [file.read_text() for file in sorted(ROOT.glob("config/*.toml"))]
    fuzz(read, [*examples, *[SETTINGS] * len(examples)], mangled, 200)


def test_made_names(tmp_path):
    def read(names):
        (tmp_path / "names-v1.json").write_text(json.dumps(names))
        change_names(tmp_path, lambda names: names.with_unlisted("b"))

    fuzz(read, [NAMES], mutated, 100)


def fuzz_folder(read, folder, scratch, tries):
    """Changes one of its JSON files at a time, or the header of its weights."""
    copy = shutil.copytree(folder, scratch / "copy")
    files = {f: f.read_bytes() for f in sorted(copy.rglob("*")) if f.is_file()}
    seeds = [
        (file, json.loads(data), None)
        for file, data in files.items()
        if file.suffix == ".json" and len(data) < 20_000
    ]
    for file in sorted(copy.glob("*.safetensors")):
        end = 8 + int.from_bytes(files[file][:8], "little")
        seeds.append((file, json.loads(files[file][8:end]), slice(end, None)))

    def read_changed(given):
        file, contents, tensors = given
        data = json.dumps(contents).encode()
        if tensors:
            data = len(data).to_bytes(8, "little") + data + files[file][tensors]
        file.write_bytes(data)
        try:
            read(copy)
        finally:
            file.write_bytes(files[file])

    fuzz(read_changed, seeds, lambda s, random: (s[0], mutated(s[1], random), s[2]), tries)


@pytest.mark.parametrize("name", ["qwen3", "gemma4", "qwen3_5"])
def test_a_checkpoint_is_read_and_sized(tiny, tmp_path, name):
    engines, settings = described_engines().values(), ModelSettings(source="x")

    def read(folder):
        card = read_card(folder)
        for engine in engines:
            estimator = Estimator(card, engine, Device("CPU"), settings)
            assert estimator.estimate(choose_sizes(estimator, settings, 10**10, alone=True)).total

    fuzz_folder(read, tiny(name).folder, tmp_path, 60)


def test_an_encoder_is_read(tmp_path):
    folder, kinds = tmp_path / "encoder", ("Transformer", "Pooling", "Dense", "Normalize")
    files = {
        "config.json": {
            "model_type": "bert",
            "hidden_size": 64,
            "num_hidden_layers": 1,
            "num_attention_heads": 4,
            "max_position_embeddings": 512,
        },
        "tokenizer.json": {"model": {}},
        "sentence_bert_config.json": {"max_seq_length": 256},
        "modules.json": [{"type": f"models.{kind}", "path": kind} for kind in kinds],
        "Pooling/config.json": {"pooling_mode_cls_token": True, "pooling_mode_max_tokens": False},
        "Dense/config.json": {"activation_function": "torch.nn.Tanh", "bias": False},
    }
    for name, contents in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(contents))
    for part, name in ((".", "embeddings.word_embeddings.weight"), ("Dense", "linear.weight")):
        save_file({name: np.zeros((8, 64), np.float32)}, folder / part / "model.safetensors")

    def read(copy):
        embedding_width(read_card(copy).weights)

    assert embedding_width(read_card(folder).weights) == 8
    fuzz_folder(read, folder, tmp_path, 60)


def test_an_adapter_is_read_and_fitted(tiny, lora, tmp_path):
    base = read_card(tiny("qwen2").folder).weights
    folder = lora("qwen2").folder
    fuzz_folder(lambda copy: fit_adapter(read_adapter(copy), base), folder, tmp_path, 100)
