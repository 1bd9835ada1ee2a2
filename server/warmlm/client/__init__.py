"""The pool in a program of your own, with no HTTP. See docs/reference/python.md."""

import asyncio
import json
from collections.abc import Iterable, Mapping, Sequence
from contextvars import copy_context
from pathlib import Path
from typing import Any, Self, TypeVar, Unpack

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from warmlm import pool, settings
from warmlm.api.openai.chat_completions.request import ChatRequest, alternatives
from warmlm.api.openai.completions import CompletionRequest
from warmlm.client.event_loop import EventLoop
from warmlm.client.options import CompletionOptions
from warmlm.client.options import Options as Options
from warmlm.client.stream import Reply, Stream
from warmlm.errors import InvalidRequest, SettingsError
from warmlm.inference.embedding import floats
from warmlm.pool.member import Member
from warmlm.pool.status import Status
from warmlm.store.card import Use
from warmlm.store.progress import WATCHER, Watcher
from warmlm.store.source import parse_source
from warmlm.upstream.member import UpstreamMember

Shape = TypeVar("Shape", bound=BaseModel)
Messages = str | Sequence[Mapping[str, Any]]


class Pool:
    """Named models, each loaded at its first use. Any number of threads may share it."""

    def __init__(
        self,
        models: Mapping[str, str | Path | Mapping[str, Any]] = {},
        *,
        config: str | Path | None = None,
        home: str | Path | None = None,
        memory_budget: str | int | None = None,
        prefix_cache_disk: str | int | None = None,
        on_download: Watcher | None = None,
    ) -> None:
        """A model is a source, or a table of settings. Those of `config` come first."""
        if not isinstance(models, Mapping):
            raise TypeError('models are names and sources, as in Pool({"chat": "org/name"})')
        context = copy_context()
        context.run(settings.HOME_IN_CODE.set, home)
        context.run(WATCHER.set, on_download)
        server = {"memory_budget": memory_budget, "prefix_cache_disk": prefix_cache_disk}
        written = settings.load_settings(Path(config) if config else None, server=server)
        own = {n: m if isinstance(m, Mapping) else {"source": m} for n, m in models.items()}
        every = written.models | to_jsonable_python(own)
        if not every:
            raise SettingsError('name a model, as in Pool({"chat": "org/name"})')
        chosen = settings.settings_from({"server": written.server, "models": every})
        self._pool = context.run(lambda: pool.ModelPool(chosen, settings.home(), UpstreamMember))
        self._loop = EventLoop(context)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        await asyncio.to_thread(self.close)

    def close(self) -> None:
        """End the models' processes. Replies that are still being made fail."""
        self._loop.close(self._pool.close)

    def chat(self, messages: Messages, **options: Unpack[Options]) -> Reply:
        with self.stream(messages, **options) as stream:
            return stream.result()

    async def achat(self, messages: Messages, **options: Unpack[Options]) -> Reply:
        with self.stream(messages, **options) as stream:
            return await stream.aresult()

    def stream(self, messages: Messages, **options: Unpack[Options]) -> Stream:
        given = [{"role": "user", "content": messages}] if isinstance(messages, str) else messages
        body = ChatRequest.parse(_body(options, Options, messages=given))
        model, resolved, _ = body.route(self._pool)
        return self._loop.stream(model.chat(body.conversation(), resolved), body.n)

    def parse(self, messages: Messages, shape: type[Shape], **options: Unpack[Options]) -> Shape:
        """An answer in the class's schema. What no grammar can enforce, pydantic still checks."""
        return _instance(shape, self.chat(messages, **_shaped(shape, options)))

    async def aparse(
        self, messages: Messages, shape: type[Shape], **options: Unpack[Options]
    ) -> Shape:
        return _instance(shape, await self.achat(messages, **_shaped(shape, options)))

    def complete(self, prompt: str, **options: Unpack[CompletionOptions]) -> Stream:
        """Continue a text, with no chat template."""
        given: dict[str, Any] = dict(options)
        given["logprobs"] = alternatives(
            given.get("logprobs", False), given.pop("top_logprobs", None) or 0
        )
        body = CompletionRequest.parse(_body(given, CompletionOptions, prompt=_listed([prompt])))
        model, resolved, _ = body.route(self._pool)
        return self._loop.stream(body.events(model, resolved), body.n)

    def embed(
        self,
        texts: Iterable[str],
        *,
        model: str | None = None,
        truncate: bool = False,
        dimensions: int | None = None,
    ) -> list[list[float]]:
        return self._loop.run(self._embed(_listed(texts), model, truncate, dimensions))

    async def aembed(
        self,
        texts: Iterable[str],
        *,
        model: str | None = None,
        truncate: bool = False,
        dimensions: int | None = None,
    ) -> list[list[float]]:
        return await self._loop.arun(self._embed(_listed(texts), model, truncate, dimensions))

    def rerank(
        self,
        query: str,
        documents: Iterable[str],
        *,
        model: str | None = None,
        truncate: bool = False,
    ) -> list[float]:
        """Each document's relevance from 0 to 1, in the order given."""
        return self._loop.run(
            self._rerank(_listed([query])[0], _listed(documents), model, truncate)
        )

    async def arerank(
        self,
        query: str,
        documents: Iterable[str],
        *,
        model: str | None = None,
        truncate: bool = False,
    ) -> list[float]:
        work = self._rerank(_listed([query])[0], _listed(documents), model, truncate)
        return await self._loop.arun(work)

    def load(self, model: str = "default") -> None:
        self._loop.run(self._pool.get(model).load())

    async def aload(self, model: str = "default") -> None:
        await self._loop.arun(self._pool.get(model).load())

    def unload(self, model: str = "default") -> None:
        self._loop.run(self._pool.get(model).unload())

    async def aunload(self, model: str = "default") -> None:
        await self._loop.arun(self._pool.get(model).unload())

    def add_adapter(self, name: str, source: str | Path, *, model: str = "default") -> None:
        """Or replace the one of that name."""
        settings.settings_from(
            {"models": {model: {"source": "-", "adapters": {name: str(source)}}}}
        )
        found = parse_source(str(source), adapter=True)
        self._loop.run(self._pool.get(model).register(name, found))

    def remove_adapter(self, name: str, *, model: str = "default") -> None:
        async def remove() -> None:
            self._pool.get(model).unregister(name)

        self._loop.run(remove())

    def metrics(self) -> dict[str, Status]:
        return {model.name: self._loop.run(model.status()) for model in self._pool}

    async def _embed(
        self, texts: list[str], name: str | None, truncate: bool, dimensions: int | None
    ) -> list[list[float]]:
        if dimensions is not None and (type(dimensions) is not int or dimensions < 1):
            raise InvalidRequest("dimensions must be a whole number, 1 or more.", "dimensions")
        model = await self._model_for("embeddings", name)
        encoded = await model.embed(texts, dimensions, truncate=truncate or None)
        return [list(floats(vector)) for vector in encoded.vectors]

    async def _rerank(
        self, query: str, documents: list[str], name: str | None, truncate: bool
    ) -> list[float]:
        model = await self._model_for("rerank", name)
        encoded = await model.rerank(query, documents, truncate=truncate or None)
        return [floats(vector)[0] for vector in encoded.vectors]

    async def _model_for(self, use: Use, name: str | None) -> Member:
        return self._pool.get(name) if name else await self._pool.first_for(use)


def _shaped(shape: type[BaseModel], options: Options) -> Options:
    if options.get("n", 1) != 1:
        raise TypeError("parse returns one answer; for more, give chat a response_format")
    schema = {"schema": shape.model_json_schema()}
    return options | {"response_format": {"type": "json_schema", "json_schema": schema}}


def _instance(shape: type[Shape], reply: Reply) -> Shape:
    if reply.finish_reason != "stop":
        message = f"The reply ended with {reply.finish_reason!r}, and is no {shape.__name__}."
        raise InvalidRequest(message, "max_tokens")
    return shape.model_validate_json(reply.text)


def _body(options: Mapping[str, Any], known: type, **fields: object) -> bytes:
    """A server passes over a key that it does not know, but here that is a typing error."""
    if unknown := options.keys() - known.__annotations__.keys():
        raise TypeError(f"there is no option {min(unknown)!r}")
    if isinstance(options.get("response_format"), type):
        raise TypeError("for an answer in a pydantic class, use parse")
    return json.dumps({**options, **fields}, default=to_jsonable_python).encode()


def _listed(texts: Iterable[str]) -> list[str]:
    given = list(texts)
    if isinstance(texts, str) or not all(isinstance(text, str) for text in given):
        raise TypeError("give a list of strings")
    return [text.encode(errors="replace").decode() for text in given]
