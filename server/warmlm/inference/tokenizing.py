"""A model's tokenizer and template, for clients that have none of their own."""

from warmlm import limits
from warmlm.chat.conversation import Conversation
from warmlm.errors import InvalidRequest
from warmlm.inference.chat import prompt_of
from warmlm.inference.model import OpenModel
from warmlm_engines.protocol import Accepted, Span, TokenIds, Tokenize


async def render(model: OpenModel, conversation: Conversation) -> tuple[Span, ...]:
    if conversation.attachments:
        param = conversation.attachments[0].param
        raise InvalidRequest(f"{param}: a picture has no text and no token ids.", param)
    return tuple(part for part in await prompt_of(model, conversation) if isinstance(part, Span))


async def tokenize(model: OpenModel, spans: tuple[Span, ...], param: str, framed: bool) -> Accepted:
    if sum(len(span.text) for span in spans) > limits.TOKENIZED:
        raise InvalidRequest(f"{param} has more than {limits.TOKENIZED} characters.", param)
    return await _ask(model, Tokenize(0, spans, framed))


async def detokenize(model: OpenModel, tokens: TokenIds) -> str:
    model.check_tokens(tokens.ids, "tokens")
    return (await _ask(model, Tokenize(0, tokens))).text


async def _ask(model: OpenModel, job: Tokenize) -> Accepted:
    (answer,) = [event async for event in model.run(job)]
    assert isinstance(answer, Accepted)
    return answer
