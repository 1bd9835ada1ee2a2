"""What a client must know of a running server's model."""

import logging
from collections.abc import Iterator

from warmlm.cli.clients import Endpoint
from warmlm.cli.running_server import RunningServer
from warmlm.errors import WarmlmError
from warmlm.json_object import Json

# A coding agent's instructions and tools take 7,000 to 20,000 tokens. Aider has no tools, but it
# sends whole files and a map of the repository.
_LEAST_CONTEXT = {"codex": 32_768, "opencode": 32_768, "claude-code": 32_768, "aider": 16_384}
_CALL_TOOLS = ("codex", "opencode", "claude-code")

_log = logging.getLogger(__name__)


def chat_model(server: RunningServer, name: str | None, *, prefer_loaded: bool = False) -> Json:
    """Its entry in `/v1/models`. With no name, the first that can chat."""
    models = _listed(server, name)
    if prefer_loaded and not name:
        loaded = {status["name"] for status in server.statuses() if status["state"] == "ready"}
        models.sort(key=lambda model: model["id"] not in loaded)
    for model in models:
        if "chat" in (model["capabilities"] or ()):
            return dict(model)
    if unknown := [model["id"] for model in models if model["capabilities"] is None]:
        raise WarmlmError(f"{unknown[0]} is not on disk yet, or cannot load; try `warmlm smoke`")
    if not models:
        raise WarmlmError("the server has no model yet; get one with `warmlm pull`")
    raise WarmlmError(f"{models[0]['id']} cannot chat; serve an instruct model")


def can_chat(server: RunningServer, name: str | None) -> bool:
    """With no name, whether any of its models can."""
    return any("chat" in (model["capabilities"] or ()) for model in _listed(server, name))


def embedding_model(server: RunningServer, name: str | None) -> Json | None:
    """The one that is named, if it embeds; or else the first that does."""
    models = [*_listed(server, name), *(_listed(server, None) if name else ())]
    return next((model for model in models if "embeddings" in (model["capabilities"] or ())), None)


def _listed(server: RunningServer, name: str | None) -> list[Json]:
    return [server.listing(name)] if name else [*server.fetch("GET", "/v1/models", "data")["data"]]


def endpoint_of(server: RunningServer, model: Json) -> Endpoint:
    if (context := model["context_length"]) is None:
        raise WarmlmError(
            f"the context of {model['id']} is not known; load it, or set it in the configuration"
        )
    vision = "vision" in model["capabilities"]
    return Endpoint(server.url, model["id"], context, server.key or None, vision)


def warn_of_shortcomings(client: str, model: Json) -> bool:
    """Whether there were any."""
    shortcomings = list(_shortcomings(client, model))
    for text in shortcomings:
        _log.warning("%s", text)
    return bool(shortcomings)


def _shortcomings(client: str, model: Json) -> Iterator[str]:
    if (context := model["context_length"]) < (least := _LEAST_CONTEXT.get(client, 0)):
        yield f"A context of {context} tokens is tight for this agent; give it {least} or more."
    if client in _CALL_TOOLS and "tools" not in model["capabilities"]:
        yield f"{model['id']} cannot call tools, which this agent needs."
