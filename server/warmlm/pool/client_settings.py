"""A model's settings as a client may give them: with no path, no host, and nothing to download."""

from collections.abc import Mapping
from typing import Any

from warmlm.errors import InvalidRequest, NotFound, SettingsError
from warmlm.pool.directory import loosely
from warmlm.settings import ModelSettings, settings_from
from warmlm.store.inventory import InventoryItem, find_everything, inspect

# A new setting is the owner's alone until it is listed here.
_PLAIN = {
    *("engine", "format", "context", "parallel", "kv_tokens", "queue", "quantize", "kv_cache"),
    *("threads", "batch_tokens", "flash_attention", "device", "gpu_layers", "mmap", "mlock"),
    *("experts", "draft_tokens", "picture_tokens", "prefix_cache_ram", "aliases", "preload"),
    *("pinned", "idle_timeout", "stall_timeout", "default_adapter", "fuse", "expert_cache"),
    "idle_sequences",
}


def in_stores(name: str) -> InventoryItem | None:
    """By a name that `warmlm ls` shows, which may lack its quantisation or `ollama:`."""
    everything, key = list(find_everything()), loosely(name)
    builds = [each for each in everything if each.place != "ollama"]
    for fitting in (
        [each for each in everything if each.name == name][:1],
        [each for each in everything if loosely(each.name) in (key, f"ollama:{key}")][:1],
        [each for each in builds if loosely(each.name).rpartition(":")[0] == key],
    ):
        if len(fitting) == 1:
            return inspect(fitting[0])
    return None


def stored_source(name: object, key: str) -> str:
    if not isinstance(name, str):
        raise InvalidRequest(f"{key}: give a name that `warmlm ls` shows.", key)
    if (item := in_stores(name)) is None:
        raise NotFound(
            f"{key}: {name!r:.200} is not a name that `warmlm ls` shows. Pull it first; "
            "a path or a URL can be named only in the configuration file."
        )
    if item.problem:
        raise InvalidRequest(f"{key}: {item.name} cannot be served: {item.problem}", key)
    return item.source


def edited(name: str, settings: ModelSettings, changes: Mapping[str, Any]) -> ModelSettings:
    """None puts a setting back to its default."""
    table = settings.model_dump()
    for key, value in changes.items():
        if key == "source" or (key == "draft" and value not in (None, "mtp")):
            value = stored_source(value, key)
        elif key == "adapters" and isinstance(value, dict):
            value = {each: stored_source(source, key) for each, source in value.items()}
        elif key == "projector" and value in (None, "none"):
            pass
        elif key in ModelSettings.model_fields.keys() - _PLAIN - {"draft", "adapters"}:
            raise InvalidRequest(f"{key} can be set only in the configuration file.", key)
        table[key] = value
    kept = {k: v for k, v in table.items() if v is not None or k not in ModelSettings.model_fields}
    changed = settings_from({"models": {name: kept}}).models[name]
    if changed.is_remote and not settings.is_remote:
        raise SettingsError("a remote model can be named only in the configuration file")
    return changed.overriding({k: v for k, v in settings.overridden.items() if k not in changes})
