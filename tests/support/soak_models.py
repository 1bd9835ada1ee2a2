"""`python -m tests.support.soak_models FOLDER` writes the tiny models of scripts/soak.py."""

import sys
from pathlib import Path

from tests.support.layouts import write_gguf
from tests.support.tiny_models import CONFIGS, make_tiny_model
from tests.support.tiny_vlms import VLMS, make_tiny_vlm

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    for name in ("idefics3", "qwen3_vl"):
        make_tiny_vlm(folder / name, VLMS[name])
    write_gguf(make_tiny_model(folder / "qwen3_5", CONFIGS["qwen3_5"]), folder / "qwen3_5.gguf")
    make_tiny_model(folder / "gemma4", CONFIGS["gemma4"])
