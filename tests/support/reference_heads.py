"""Compare our conversion of a mixture's prediction head with llama.cpp's own, by their drafts.

WARMLM_LLAMA_SOURCE=FOLDER python -m tests.support.reference_heads
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

# It puts llama.cpp's converter on the path.
from tests.support import reference_drafts  # noqa: F401


def convert(folder: Path, model, *, with_head: bool) -> Path:
    import gguf
    from conversion import get_model_class

    from tests.support.layouts import add_vocabulary

    path = folder.with_name(f"{folder.name}-{with_head}.gguf")
    kind = get_model_class(type(model.module).__name__)
    kind.no_mtp = not with_head
    config = model.module.config.to_dict() | {"architectures": [type(model.module).__name__]}
    converter = kind(folder, gguf.LlamaFileType.ALL_F32, path, hparams=config)
    converter.set_vocab = lambda: add_vocabulary(converter.gguf_writer, model, "qwen")
    converter.write()
    return path


def drafts(backend) -> list[list[int]]:
    from tests.support.loading import reporting
    from tests.support.tiny_followers import DEPTH, TEXT

    made = []
    for length, token in enumerate(TEXT[:17]):
        run = reporting(backend, 0, length, [token])
        made += backend.foresee([(run, DEPTH)]) if length else []
        backend.run([run])
    return made


def main(home: Path) -> bool:
    from tests.support.loading import followed_by, load
    from tests.support.tiny_heads import write_mixture

    agree = True
    for name, fused in [
        ("qwen3_5_moe_text", False),
        ("qwen3_5_moe_text", True),
        ("qwen3_next", False),
    ]:
        model, _ = write_mixture(name, folder := home / f"{name}-{fused}", fused=fused)
        whole, stripped = (convert(folder, model, with_head=each) for each in (True, False))
        head = followed_by(folder / "model-head.safetensors", stripped)
        theirs = drafts(load("llamacpp", whole, home, draft="mtp"))
        ours = drafts(load("llamacpp", stripped, home, draft=head))
        print(
            f"{folder.name}: {sum(map(list.__eq__, ours, theirs))} of {len(ours)} drafts are equal"
        )
        agree &= ours == theirs and len({tuple(draft) for draft in ours}) > len(ours) // 2
    return agree


if __name__ == "__main__":
    with TemporaryDirectory() as temporary:
        sys.exit(not main(Path(temporary)))
