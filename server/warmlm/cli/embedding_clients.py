"""The settings of the clients that search documents.

Their chunks are often longer than a small model reads, so each is set up to have them cut.
"""

from collections.abc import Callable, Mapping

from warmlm.cli.clients import Endpoint, Pieces, access, exports, literal


def _langchain(at: Endpoint) -> Pieces:
    text = f"""from langchain_openai import OpenAIEmbeddings

embeddings = OpenAIEmbeddings(
    model={literal(at.model)},
    {access(at)},
    # Send text, and not OpenAI's token ids.
    check_embedding_ctx_length=False,
    # Of a longer text, embed the first {at.context} tokens.
    model_kwargs={{"extra_body": {{"truncate": True}}}},
)"""
    return [("For embeddings, in Python", text)]


def _continue(at: Endpoint) -> Pieces:
    text = f"""  - name: {literal(at.model)}
    provider: openai
    model: {literal(at.model)}
    apiBase: {literal(at.v1)}
    apiKey: {literal(at.any_key)}
    roles: [embed]
    embedOptions:
      maxChunkSize: {min(max(at.context, 128), 512)}
    requestOptions:
      extraBodyProperties:
        truncate: true"""
    return [("For embeddings, under `models:` in ~/.continue/config.yaml", text)]


def _open_webui(at: Endpoint) -> Pieces:
    """It cannot add a field to a request, but Ollama's route truncates unasked."""
    variables = {
        "RAG_EMBEDDING_ENGINE": "ollama",
        "RAG_EMBEDDING_MODEL": at.model,
        "RAG_OLLAMA_BASE_URL": at.url,
        "RAG_OLLAMA_API_KEY": at.any_key,
    }
    place = (
        "For embeddings, before Open WebUI's first start (later, under Admin Settings, Documents)"
    )
    return [(place, exports(variables))]


EMBEDDING_CLIENTS: Mapping[str, Callable[[Endpoint], Pieces]] = {
    "langchain": _langchain,
    "continue": _continue,
    "open-webui": _open_webui,
}
