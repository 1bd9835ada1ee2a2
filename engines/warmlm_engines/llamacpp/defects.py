"""GGUF models that llama.cpp loads, and would then abort on or answer wrongly.

scripts/architectures.py finds them. Run it again for another version of llama.cpp.
"""

from warmlm_engines.protocol import ModelSpec, Unsupported

# Why each architecture cannot generate text.
DEFECTS = {
    **{
        name: f"{name} is an encoder and a decoder, which is not supported"
        for name in ("t5", "t5encoder")
    },
    **{
        name: f"{name} is a diffusion model, and does not generate text a token at a time"
        for name in ("dream", "llada", "llada-moe", "rnd1")
    },
    # Its graph does not select the rows that were asked for.
    "cogvlm": "for cogvlm, this llama.cpp gives the logits of the wrong token",
}


def check_servable(spec: ModelSpec) -> None:
    architecture = spec.weights.architecture
    if defect := DEFECTS.get(architecture):
        raise Unsupported(defect)
    # Its graph misplaces the recurrent states of a pass with several sequences.
    if architecture == "plamo2" and spec.parallel > 1:
        raise Unsupported("this llama.cpp runs plamo2 one request at a time; set parallel = 1")
