"""The follower that a model's `draft` asks for."""

import hashlib
from dataclasses import replace

import llama_cpp

from warmlm_engines.llamacpp.context import context_params
from warmlm_engines.llamacpp.convert import converted_follower
from warmlm_engines.llamacpp.followers.base import Following
from warmlm_engines.llamacpp.followers.block import BlockFollowing
from warmlm_engines.llamacpp.followers.chain import (
    AssistantFollowing,
    EagleFollowing,
    HeadFollowing,
)
from warmlm_engines.llamacpp.followers.context import FollowerContext
from warmlm_engines.llamacpp.followers.support import follower_pass
from warmlm_engines.llamacpp.followers.tap import Tap
from warmlm_engines.llamacpp.library import Library
from warmlm_engines.protocol import DRAFT_TOKENS_PER_STEP, KvFormat, LoadError, ModelSpec
from warmlm_engines.weights import Follower

_CHAINS = {"mtp": HeadFollowing, "eagle3": EagleFollowing, "assistant": AssistantFollowing}


def open_follower(
    library: Library, main: llama_cpp.llama_context_p, spec: ModelSpec, vocabulary_size: int
) -> Following | None:
    follower = spec.draft if isinstance(spec.draft, Follower) else None
    if not (follower or spec.draft == "mtp"):
        return None
    kind, layers = (follower.kind, follower.layers) if follower else ("mtp", ())
    model, stamp = llama_cpp.llama_get_model(main), ""
    if follower:
        path = converted_follower(follower, spec.recipe, spec.home)
        whole = replace(spec.placement, gpu_layers=None, experts="device")
        model = library.load_model(path, whole, with_head=not layers)
        stamp = f"{path.resolve()} {path.stat().st_size} {path.stat().st_ctime_ns}"
    assert model
    context = FollowerContext(library, model, _params(main, spec, follower))
    if context.vocabulary_size != vocabulary_size:
        raise LoadError(
            f"the drafter has {context.vocabulary_size} tokens, and the model {vocabulary_size}"
        )
    tap = Tap(main, layers, outputs_only=kind == "assistant")
    identity = hashlib.sha256(f"{kind} {stamp}".encode(errors="surrogateescape")).digest()
    if follower and kind == "dflash":
        return BlockFollowing(context, tap, identity, follower)
    return _CHAINS[kind](context, tap, identity)


def _params(
    main: llama_cpp.llama_context_p, spec: ModelSpec, follower: Follower | None
) -> llama_cpp.llama_context_params:
    """A head is a layer like the model's, and the assistant's KV is the model's."""
    is_like_model = not (follower and follower.layers)
    params = context_params(spec if is_like_model else replace(spec, kv_format=KvFormat()))
    longest = follower_pass(follower, spec.parallel, llama_cpp.llama_n_batch(main))
    params.ctx_other = main
    params.n_ctx = llama_cpp.llama_n_ctx(main) + DRAFT_TOKENS_PER_STEP
    params.n_batch = params.n_ubatch = longest
    params.n_outputs_max = spec.slots if is_like_model else max(spec.slots, longest)
    # It has no checkpoints, so a window of its own has to be kept whole to be cut.
    params.swa_full = not (follower and follower.kind == "assistant")
    if is_like_model:
        params.ctx_type = llama_cpp.LLAMA_CONTEXT_TYPE_MTP
    return params
