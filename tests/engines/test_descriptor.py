"""The server learns of an engine from its descriptor alone."""

import ast
import subprocess
import sys
from importlib.metadata import entry_points

import pytest

from tests.support.server import ROOT
from warmlm_engines.protocol import ENGINE_GROUP

ENGINES = entry_points(group=ENGINE_GROUP).names


def test_descriptors_leave_the_engines_libraries_out_of_the_front_process():
    program = """if True:
        import sys, warmlm.api.server, warmlm.client
        from warmlm.pool.engine_choice import best_engine
        from warmlm_engines.descriptor import ModelKind
        print(best_engine(ModelKind("safetensors", "llama"), apple_silicon=True).name, *sys.modules)
    """
    chosen, *modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert chosen == "mlx"
    assert {f"warmlm_engines.{name}.descriptor" for name in ENGINES} <= set(modules)
    heavy = {"numpy", "llama_cpp", "mlx", "mlx_lm", "tokenizers", "transformers", "gguf"}
    assert not heavy & {module.partition(".")[0] for module in modules}


def name_tests(source):
    """The expressions that choose by an engine's name. "mlx" is also the name of a format."""
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Compare():
                parts = [node]
            case ast.Match(subject, cases):
                parts = [subject, *(case.pattern for case in cases)]
            case ast.Subscript(value) if ast.unparse(value) not in ("Literal", "Annotated"):
                parts = [node]
            case ast.Call(ast.Attribute(_, "get" | "startswith" | "endswith")):
                parts = [node]
            case ast.Dict(keys):
                parts = [key for key in keys if getattr(key, "value", None) != "mlx"]
            case _:
                continue
        parts = [part for part in parts if part]
        named = {each.value for part in parts for each in _constants(part)}
        text = " ".join(map(ast.unparse, parts))
        if named & (ENGINES - {"mlx"} if "format" in text.lower() else ENGINES):
            yield text


def _constants(node):
    return (each for each in ast.walk(node) if isinstance(each, ast.Constant))


def test_no_source_outside_an_engines_folder_tests_its_name():
    own = [ROOT / "engines" / "warmlm_engines" / name for name in ENGINES]
    # There "llamacpp" is what a remote llama-server calls itself.
    own.append(ROOT / "server" / "warmlm" / "upstream" / "dialects.py")
    files = [*ROOT.glob("server/**/*.py"), *ROOT.glob("engines/**/*.py")]
    others = [file for file in files if not any(map(file.is_relative_to, own))]
    assert len(files) > len(others) > 100
    assert [(file, text) for file in others for text in name_tests(file.read_bytes())] == []


@pytest.mark.parametrize(
    ("source", "is_found"),
    [
        ('engine == "mlx"', True),
        ('name not in ("a", "llamacpp")', True),
        ('match plan.engine:\n case "mlx": pass', True),
        ('{"llamacpp": 1}', True),
        ('engines["mlx"]', True),
        ('engines.get("mlx")', True),
        ('adapter.format == "mlx"', False),
    ],
)
def test_each_way_of_testing_a_name_would_be_found(source, is_found):
    assert any(name_tests(source)) == is_found
