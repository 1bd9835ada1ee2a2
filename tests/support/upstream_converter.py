"""Has llama.cpp's own converter write FOLDER.gguf for each tiny encoder that is named.

It knows only published tokenizers, so it is told that this one is of Qwen's kind.
"""

import os
import runpy
import sys
from pathlib import Path

SOURCE = Path(os.environ["WARMLM_LLAMA_SOURCE"], "vendor/llama.cpp")


def write_vocabulary(converter):
    converter._set_vocab_gpt2()
    converter.gguf_writer.add_token_type_count(converter.hparams.get("type_vocab_size", 2))


def main(folders):
    sys.path.insert(0, str(SOURCE))
    from conversion import base, bert

    base.TextModel.get_vocab_base_pre = lambda *_: "qwen2"
    bert.NomicBertModel._is_tokenizer_xlmroberta = lambda _: False
    bert.NomicBertModel.set_vocab = bert.XLMRobertaModel.set_vocab = write_vocabulary
    for folder in folders:
        options = ["--outtype", "f32", "--sentence-transformers-dense-modules"]
        sys.argv[1:] = [folder, "--outfile", f"{folder}.gguf", *options]
        runpy.run_path(str(SOURCE / "convert_hf_to_gguf.py"), run_name="__main__")


if __name__ == "__main__":
    main(sys.argv[1:])
