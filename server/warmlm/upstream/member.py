"""A model on another OpenAI-compatible server."""

import asyncio
import json
import logging
import math
import re
from array import array
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator, Sequence
from contextlib import aclosing, asynccontextmanager, contextmanager
from dataclasses import replace
from typing import Any

import httpx2
from pydantic_core import to_json

from warmlm.chat.abilities import Abilities
from warmlm.chat.conversation import Conversation
from warmlm.errors import (
    Conflict,
    ContextOverflow,
    InvalidRequest,
    ModelUnavailable,
    SettingsError,
)
from warmlm.inference.embedding import Encoded, check_dimensions
from warmlm.inference.events import ReplyEvent
from warmlm.inference.options import RequestOptions
from warmlm.json_object import Json
from warmlm.pictures.omission import without_pictures
from warmlm.pool.adapters import AdapterRegistry
from warmlm.pool.blocking import off_loop
from warmlm.pool.member import Member
from warmlm.pool.status import State, Status
from warmlm.settings import ModelSettings
from warmlm.store.source import Source
from warmlm.upstream.chunks import ChunkReader
from warmlm.upstream.refusals import refusal
from warmlm.upstream.request import chat_body, completion_body
from warmlm_engines.protocol import Generation, TokenIds

_CONNECT_SECONDS = 10
_VISION = {"vision", "multimodal"}
_IS_JSON = {"Content-Type": "application/json"}

_log = logging.getLogger(__name__)


class UpstreamMember(Member):
    def __init__(self, name: str, settings: ModelSettings) -> None:
        super().__init__(name, settings, AdapterRegistry(settings, None))
        if not re.fullmatch(r"https?://[^\s/@?#]+(/[^\s?#]*)?", settings.source):
            raise SettingsError(
                f"{name}: a remote source is a URL such as http://127.0.0.1:8000/v1"
            )
        self._url = settings.source.rstrip("/").removesuffix("/v1") + "/v1"
        key = settings.remote_api_key
        self._client = httpx2.AsyncClient(
            headers={"Authorization": f"Bearer {key.get_secret_value()}"} if key else {},
            timeout=httpx2.Timeout(settings.stall_timeout, connect=_CONNECT_SECONDS),
            # llama-server closes a connection after a stream, without saying that it will.
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=0),
            trust_env=False,
        )
        self._state: State = "unloaded"
        self._error: str | None = None
        self._theirs, self._context = settings.remote_model, settings.context
        # None if its server does not say.
        self._sees: bool | None = None
        self._dialect = ""

    @property
    def state(self) -> State:
        return self._state

    async def load(self, keep_alive: float | None = None) -> None:
        """Ask what it serves."""
        with self._understood():
            async with self._call("GET", "/models", None) as reply:
                listing = json.loads(await reply.aread())
            listed = listing["data"]
            self._theirs = self.settings.remote_model or listed[0]["id"]
            own: Json = next((entry for entry in listed if entry["id"] == self._theirs), {})
            stated = own.get("max_model_len") or (own.get("meta") or {}).get("n_ctx")
            self._context = self.settings.context or stated
            self._dialect = str(own.get("owned_by"))
            # llama-server says it in a second list, of Ollama's shape.
            other = (entry for entry in listing.get("models", ()) if entry["name"] == self._theirs)
            able = own.get("capabilities") or next((e.get("capabilities") for e in other), None)
            self._sees = not _VISION.isdisjoint(able) if isinstance(able, list) else None
        self._state = "ready"
        _log.info("%s: ready (%s at %s)", self.name, self._theirs, self._url)

    async def unload(self) -> None:
        raise Conflict(f"{self.name} is on another server, and holds no memory here.")

    async def close(self) -> None:
        await self._client.aclose()

    async def register(self, name: str, source: Source) -> None:
        raise Conflict(f"{self.name} is on another server, and takes no adapters here.")

    async def status(self) -> Status:
        return Status(
            name=self.name,
            state=self._state,
            error=self._error if self._state == "failed" else None,
            aliases=self.settings.aliases,
            pinned=False,
            use="chat",
            engine="remote",
            device=self._url,
            quantization=None,
            context=self._context,
            kv_tokens=None,
            estimate=None,
            memory_bytes=0,
            resident_bytes=0,
            running=self._requests,
            queued=0,
            idle_seconds=None,
            adapters=(),
            tally=replace(self.tally),
            parallel=self.parallel,
        )

    async def chat(
        self, conversation: Conversation, options: RequestOptions
    ) -> AsyncGenerator[ReplyEvent]:
        conversation = await self._with_pictures(conversation, options)
        body = await asyncio.to_thread(
            chat_body, conversation, options, await self._known_dialect()
        )
        reply = self._reply("/chat/completions", body, options, 1, conversation.omitted_pictures)
        async with aclosing(reply) as events:
            async for event in events:
                yield event

    async def complete(
        self, prompts: Sequence[str | TokenIds], suffix: str | None, options: RequestOptions
    ) -> AsyncGenerator[ReplyEvent]:
        body = completion_body(prompts, suffix, options, await self._known_dialect())
        async with aclosing(self._reply("/completions", body, options, len(prompts))) as events:
            async for event in events:
                yield event

    async def count_tokens(self, conversation: Conversation, options: RequestOptions) -> int:
        """OpenAI's API has no way to count but to ask for a token."""
        conversation = await self._with_pictures(conversation, options)
        one_token = RequestOptions(Generation(max_tokens=1))
        body = await asyncio.to_thread(
            chat_body, conversation, one_token, await self._known_dialect()
        )
        try:
            with self._understood():
                return int((await self._ask("/chat/completions", body))["usage"]["prompt_tokens"])
        except ContextOverflow as overflow:
            return overflow.tokens

    async def embed(
        self,
        inputs: Sequence[str | TokenIds],
        dimensions: int | None,
        *,
        truncate: bool | None,
        keep_alive: float | None = None,
    ) -> Encoded:
        def read(entry: Json) -> list[float]:
            """Not every server honours `dimensions`, so that is done here."""
            check_dimensions(dimensions, len(entry["embedding"]))
            length = math.hypot(*(values := entry["embedding"][:dimensions])) or 1
            return [value / length for value in values]

        body = {"input": [each if isinstance(each, str) else each.ids for each in inputs]}
        return await self._encode("/embeddings", body, len(inputs), read, truncate)

    async def rerank(
        self, query: str, documents: Sequence[str], *, truncate: bool | None
    ) -> Encoded:
        body, count = {"query": query, "documents": documents}, len(documents)
        return await self._encode(
            "/rerank", body, count, lambda e: [e["relevance_score"]], truncate
        )

    async def abilities(self) -> Abilities:
        return Abilities(("chat", "vision") if self._sees else ("chat",))

    async def _known_dialect(self) -> str:
        if self._state != "ready":
            with self._admitted():
                await self.load()
        return self._dialect

    async def _with_pictures(
        self, conversation: Conversation, options: RequestOptions
    ) -> Conversation:
        """Its server gets them decoded, and so never a URL or a path to follow."""
        if conversation.attachments and self._state != "ready":
            await self.load()
        if self._sees is False:
            return without_pictures(conversation, "its server lists it without vision")
        return await options.picture_reader.read(conversation)

    async def _reply(
        self, path: str, body: Json, options: RequestOptions, prompts: int, omitted: int = 0
    ) -> AsyncGenerator[ReplyEvent]:
        """Closing this closes the connection, which cancels the work there."""
        self.adapters.resolve(options.adapters)
        reader = ChunkReader(options, prompts * options.generation.choices, omitted)
        streamed = {"stream": True, "stream_options": {"include_usage": True}}
        with self._understood():
            async with self._post(path, body | streamed) as reply:
                async for sent in httpx2.EventSource(reply, max_event_size=None):
                    if sent.data == "[DONE]":
                        break
                    if (chunk := json.loads(sent.data or "{}")).get("error"):
                        raise refusal(self.name, 500, chunk)
                    for event in reader.read(chunk):
                        yield event
            if not (summary := reader.summary()):
                raise ModelUnavailable(f"{self.name}: its server ended the reply before its end")
        self.tally.generated_tokens += summary.completion_tokens
        self.tally.count_reply(summary.prompt_tokens, summary.cached_tokens)
        yield summary

    async def _encode(
        self,
        path: str,
        body: Json,
        count: int,
        read: Callable[[Json], list[float]],
        truncate: bool | None,
    ) -> Encoded:
        if truncate:
            raise InvalidRequest("truncate is not supported on a remote model.", "truncate")
        with self._understood():
            async with self._post(path, body) as reply:
                text = await reply.aread()
            encoded = await off_loop(lambda: _encoded(text, count, read))
        self.tally.count_reply(encoded.tokens, 0)
        return encoded

    async def _ask(self, path: str, body: Json) -> Any:
        async with self._post(path, body) as reply:
            return json.loads(await reply.aread())

    @contextmanager
    def _understood(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise self._fail(f"{self._url} does not answer as OpenAI's API does") from error

    @asynccontextmanager
    async def _post(self, path: str, body: Json) -> AsyncIterator[httpx2.Response]:
        with self._admitted():
            if self._state != "ready":
                await self.load()
            # vLLM refuses a cap that leaves the prompt no room, where we would clamp it.
            if self._context and body.get("max_tokens", 0) >= self._context:
                body = {key: value for key, value in body.items() if key != "max_tokens"}
            async with self._call("POST", path, {"model": self._theirs, **body}) as reply:
                yield reply

    @asynccontextmanager
    async def _call(
        self, method: str, path: str, body: Json | None
    ) -> AsyncIterator[httpx2.Response]:
        if self._client.is_closed:
            raise ModelUnavailable(f"{self.name}: the server is stopping")
        content: Json = {"content": to_json(body), "headers": _IS_JSON} if body else {}
        try:
            async with self._client.stream(method, self._url + path, **content) as reply:
                if not reply.is_success:
                    text = (await reply.aread()).decode(errors="replace")
                    is_json = text.startswith("{")
                    error = refusal(
                        self.name, reply.status_code, json.loads(text) if is_json else {}
                    )
                    raise (error if body else self._fail(str(error).removeprefix(f"{self.name}: ")))
                yield reply
        except httpx2.SSEError as error:
            raise ValueError("it sent no events") from error
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            raise self._fail(f"{self._url} cannot be reached: {error!r}") from error

    def _fail(self, reason: str) -> ModelUnavailable:
        if self._state != "failed":
            _log.error("%s: %s", self.name, reason)
        self._state, self._error = "failed", reason
        self.tally.failures += 1
        return ModelUnavailable(f"{self.name}: {reason}")


def _encoded(text: bytes, count: int, read: Callable[[Json], list[float]]) -> Encoded:
    # Only while the parser is in a hook of ours can the event loop's thread take a turn.
    reply = json.loads(text, object_hook=lambda entry: entry)
    entries = sorted(reply.get("data") or reply["results"], key=lambda entry: entry["index"])
    if len(entries) != count:
        raise ValueError("some inputs have no result")
    vectors = [array("f", read(entry)).tobytes() for entry in entries]
    return Encoded(vectors, int((reply.get("usage") or {}).get("total_tokens", 0)))
