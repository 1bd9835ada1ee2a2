"""Each client's settings, in its own language.

A JSON string is also one of TOML, YAML, Python and JavaScript.
"""

import json
import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from warmlm.json_object import Json

# Where each piece goes, and its text.
Pieces = list[tuple[str, str]]


@dataclass(frozen=True, slots=True)
class Endpoint:
    url: str
    model: str
    context: int
    key: str | None
    vision: bool = False

    @property
    def v1(self) -> str:
        return f"{self.url}/v1"

    @property
    def any_key(self) -> str:
        """Most clients insist on one."""
        return self.key or "none"

    @property
    def output(self) -> int:
        """What a client that compacts should keep free for a reply."""
        return min(32_000, self.context // 4)


def literal(value: object) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False)


def exports(variables: Mapping[str, object]) -> str:
    return "\n".join(f"export {name}={shlex.quote(str(v))}" for name, v in variables.items())


def access(at: Endpoint) -> str:
    return f"base_url={literal(at.v1)}, api_key={literal(at.any_key)}"


def _openai(at: Endpoint) -> Pieces:
    text = f"from openai import OpenAI\n\nclient = OpenAI({access(at)})\n"
    return [("In Python", text + _name_in_python(at))]


def _anthropic(at: Endpoint) -> Pieces:
    access = f"base_url={literal(at.url)}, api_key={literal(at.any_key)}"
    text = f"from anthropic import Anthropic\n\nclient = Anthropic({access})\n"
    return [("In Python", text + _name_in_python(at))]


def _name_in_python(at: Endpoint) -> str:
    return f"model = {literal(at.model)}  # {at.context} tokens of context"


def _openai_node(at: Endpoint) -> Pieces:
    text = f"""import OpenAI from "openai";

const client = new OpenAI({{ baseURL: {literal(at.v1)}, apiKey: {literal(at.any_key)} }});
const model = {literal(at.model)}; // {at.context} tokens of context"""
    return [("In JavaScript", text)]


def _pydantic_ai(at: Endpoint) -> Pieces:
    text = f"""from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

provider = OpenAIProvider({access(at)})
model = OpenAIChatModel({literal(at.model)}, provider=provider)  # {at.context} tokens of context
agent = Agent(model)"""
    return [("In Python", text)]


def _langchain(at: Endpoint) -> Pieces:
    text = f"""from langchain_openai import ChatOpenAI

model = ChatOpenAI(
    model={literal(at.model)},
    {access(at)},
    profile={{"max_input_tokens": {at.context}}},
)"""
    return [("In Python", text)]


def codex_settings(at: Endpoint) -> Json:
    return {
        "model": at.model,
        "model_provider": "warmlm",
        "model_context_window": at.context,
        "model_auto_compact_token_limit": at.context - at.output,
        "web_search": "disabled",
    }


def codex_provider(at: Endpoint) -> Json:
    provider = {"name": "warmlm", "base_url": at.v1, "wire_api": "responses"}
    return provider | ({"env_key": "WARMLM_API_KEY"} if at.key else {})


def _codex(at: Endpoint) -> Pieces:
    top, provider = (
        "\n".join(f"{key} = {literal(value)}" for key, value in table.items())
        for table in (codex_settings(at), codex_provider(at))
    )
    text = f"{top}\n\n[model_providers.warmlm]\n{provider}"
    return [("In ~/.codex/config.toml, above its first [table]", text)]


def opencode_settings(at: Endpoint) -> Json:
    model: Json = {"limit": {"context": at.context, "output": at.output}}
    if at.vision:
        model["modalities"] = {"input": ["text", "image"], "output": ["text"]}
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "name": "warmlm",
        "options": {"baseURL": at.v1, "apiKey": at.any_key},
        "models": {at.model: model},
    }
    return {"model": f"warmlm/{at.model}", "provider": {"warmlm": provider}}


def _opencode(at: Endpoint) -> Pieces:
    return [("In ~/.config/opencode/opencode.json", literal(opencode_settings(at)))]


def claude_variables(at: Endpoint) -> dict[str, str]:
    # Background calls ask for the other sizes of model.
    sizes = (f"ANTHROPIC_DEFAULT_{size}_MODEL" for size in ("HAIKU", "SONNET", "OPUS", "FABLE"))
    return {
        "ANTHROPIC_BASE_URL": at.url,
        "ANTHROPIC_AUTH_TOKEN": at.any_key,
        **dict.fromkeys(("ANTHROPIC_MODEL", *sizes, "CLAUDE_CODE_SUBAGENT_MODEL"), at.model),
        "CLAUDE_CODE_MAX_CONTEXT_TOKENS": str(at.context),
        "CLAUDE_CODE_MAX_OUTPUT_TOKENS": str(at.output),
    }


def _claude_code(at: Endpoint) -> Pieces:
    return [("In the shell that starts claude", exports(claude_variables(at)))]


def _continue(at: Endpoint) -> Pieces:
    text = f"""models:
  - name: {literal(at.model)}
    provider: openai
    model: {literal(at.model)}
    apiBase: {literal(at.v1)}
    apiKey: {literal(at.any_key)}
    roles: [chat, edit, apply]
    capabilities: [tool_use{", image_input" * at.vision}]
    defaultCompletionOptions:
      contextLength: {at.context}
      maxTokens: {at.output}"""
    return [("In ~/.continue/config.yaml", text)]


def _zed(at: Endpoint) -> Pieces:
    can = {
        "tools": True,
        "images": at.vision,
        "parallel_tool_calls": True,
        "prompt_cache_key": False,
    }
    model = {"name": at.model, "max_tokens": at.context, "capabilities": can}
    provider = {"warmlm": {"api_url": at.v1, "available_models": [model]}}
    place = f"In Zed's settings.json; when its agent settings ask for a key, give {at.any_key}"
    return [(place, literal({"language_models": {"openai_compatible": provider}}))]


def aider_metadata(at: Endpoint) -> Json:
    limits = {"max_input_tokens": at.context, "max_output_tokens": at.output}
    costs = {"input_cost_per_token": 0, "output_cost_per_token": 0}
    kind = {"litellm_provider": "openai", "mode": "chat", "supports_vision": at.vision}
    return {f"openai/{at.model}": {**limits, **costs, **kind}}


def _aider(at: Endpoint) -> Pieces:
    name = f"openai/{at.model}"
    settings = {"model": name, "openai-api-base": at.v1, "openai-api-key": at.any_key}
    return [
        ("In ~/.aider.conf.yml", "\n".join(f"{k}: {literal(v)}" for k, v in settings.items())),
        ("In ~/.aider.model.metadata.json", literal(aider_metadata(at))),
    ]


def _open_webui(at: Endpoint) -> Pieces:
    variables = {"OPENAI_API_BASE_URL": at.v1, "OPENAI_API_KEY": at.any_key}
    place = (
        "Before Open WebUI's first start (later, enter these under Admin Settings, Connections). "
        f"It has no setting for the context, which is {at.context} tokens"
    )
    return [(place, exports(variables | {"DEFAULT_MODELS": at.model}))]


CLIENTS: Mapping[str, Callable[[Endpoint], Pieces]] = {
    "openai": _openai,
    "anthropic": _anthropic,
    "openai-node": _openai_node,
    "pydantic-ai": _pydantic_ai,
    "langchain": _langchain,
    "codex": _codex,
    "opencode": _opencode,
    "claude-code": _claude_code,
    "continue": _continue,
    "zed": _zed,
    "aider": _aider,
    "open-webui": _open_webui,
}
