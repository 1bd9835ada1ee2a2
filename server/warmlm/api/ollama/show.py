"""`/api/show`: one model's details."""

import json
from collections.abc import Iterator
from dataclasses import replace

from fastapi import APIRouter, Request, Response

from warmlm.api.ollama.capabilities import capabilities
from warmlm.api.ollama.details import describe, parameter_count
from warmlm.api.ollama.fields import ModelFields
from warmlm.api.ollama.names import find
from warmlm.api.wire.base import json_response
from warmlm.json_object import Json
from warmlm.pool import ModelPool
from warmlm.pool.blocking import off_loop
from warmlm.store.card import WHOLE_CONTEXT, ModelCard, Presets
from warmlm_engines.weights import gguf_architecture

_OPTION_NAMES = {"repetition_penalty": "repeat_penalty", "penalty_window": "repeat_last_n"}
# Continue offers to fill in the middle only if the template has this word.
_SUFFIX_NOTE = "{# With .Suffix, the model's own tokens for filling in the middle are used. #}"
_HIDDEN_KEYS = ("general.name", "tokenizer.chat_template")


def show_routes(pool: ModelPool) -> APIRouter:
    routes = APIRouter(prefix="/api")

    @routes.post("/show")
    async def show(request: Request) -> Response:
        body = await ModelFields.read(request)
        model, adapters = await find(pool, body.asked)
        model.adapters.resolve(adapters)
        card, abilities = await model.card(), await model.abilities()
        listed, presets = await describe(model), card.presets if card else Presets()
        able = await off_loop(lambda: capabilities(abilities, card.weights if card else None))
        family, info = listed["details"]["family"], _model_info(card) if card else {}
        # Copilot shows the base name as the model's.
        info |= {"general.architecture": family, "general.basename": body.asked}
        # Apps size their prompts by these two, so both give the context that is served.
        if context := await model.context():
            info[f"{family}.context_length"] = context
        parameters = [f"{key:30} {value}" for key, value in _parameters(presets, context)]
        template = (card and card.chat_template) or "{{ .Prompt }}"
        reply = {
            "modelfile": "".join(_modelfile(body.asked, presets)),
            "parameters": "\n".join(parameters),
            "template": template + _SUFFIX_NOTE * ("insert" in able),
            "details": listed["details"],
            "model_info": info,
            "capabilities": able,
            "modified_at": listed["modified_at"],
        }
        optional = {
            "system": presets.system,
            "messages": [{"role": role, "content": text} for role, text in presets.messages],
            "tensors": card and _tensors(card),
        }
        return json_response(reply | {key: value for key, value in optional.items() if value})

    return routes


def _model_info(card: ModelCard) -> Json:
    weights, footprint = card.weights, card.footprint
    family = gguf_architecture(weights)
    info = {
        "general.parameter_count": parameter_count(weights),
        f"{family}.embedding_length": footprint.width,
    }
    if weights.is_gguf:
        return info | {
            key: None if key.startswith("tokenizer.") and isinstance(value, list) else value
            for key, value in weights.metadata.items()
            if not key.startswith(_HIDDEN_KEYS)
        }
    return info | {
        f"{family}.block_count": len(footprint.layers),
        f"{family}.attention.head_count": footprint.heads,
        f"{family}.vocab_size": footprint.vocabulary,
    }


def _tensors(card: ModelCard) -> list[Json]:
    return [
        {"name": name, "type": tensor.type, "shape": tensor.shape[::-1]}
        for name, tensor in card.weights.tensors.items()
    ]


def _parameters(presets: Presets, context: int | None) -> Iterator[tuple[str, str]]:
    is_whole = presets.sampling.get("penalty_window") == WHOLE_CONTEXT
    own = {**presets.sampling, **({"penalty_window": -1} if is_whole else {})}
    sampling = [(_OPTION_NAMES.get(key, key), value) for key, value in own.items()]
    stops = [("stop", stop) for stop in presets.stop]
    for key, value in [
        ("num_ctx", context),
        ("num_predict", presets.max_tokens),
        *sampling,
        *stops,
    ]:
        if value is not None:
            yield key, json.dumps(value, ensure_ascii=False)


def _modelfile(name: str, presets: Presets) -> Iterator[str]:
    """One that `ollama create` takes back. What the format cannot quote is inherited instead."""

    def command(head: str, text: str) -> str:
        return "" if '"""' in text or text.endswith('"') else f'{head} """{text}"""\n'

    yield f"FROM {name}\n"
    if presets.system:
        yield command("SYSTEM", presets.system)
    for key, value in _parameters(replace(presets, stop=()), presets.context):
        yield f"PARAMETER {key} {value}\n"
    for lines in (
        [command("PARAMETER stop", stop) for stop in presets.stop],
        [command(f"MESSAGE {role}", text) for role, text in presets.messages],
    ):
        yield from lines if all(lines) else ()
