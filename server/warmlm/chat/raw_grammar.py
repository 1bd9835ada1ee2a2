"""The grammar of an answer with nothing around it, for a prompt that no template has rendered."""

from warmlm.chat.conversation import GivenGrammar, ReplyForm, Schema
from warmlm.chat.schemas.cases import Cases
from warmlm.chat.schemas.enforcement import Enforced, Relaxation
from warmlm.chat.syntax.family import Family
from warmlm.chat.syntax.given import as_lark
from warmlm.chat.syntax.grammar import ReplyRules, Unsatisfiable, reply_grammar
from warmlm.errors import InvalidRequest
from warmlm_engines.protocol import Grammar


def raw_grammar(answer: Schema | GivenGrammar) -> tuple[Grammar, tuple[Relaxation, ...]]:
    # For its limit on a schema's size.
    ReplyForm.of([], "none", None, parallel=False, answer=answer)
    if isinstance(answer, GivenGrammar):
        return Grammar("start: @given", given=as_lark(answer), may_be_cut=True), ()
    schema = Enforced(answer)
    cases = Cases(schema.body, schema.relax)
    rules = ReplyRules({}, "none", False, cases, False, False, is_ordered=answer.strict)
    try:
        return reply_grammar(Family("plain", (), ()), rules), tuple(schema.relaxed)
    except (Unsatisfiable, RecursionError) as error:
        message = f"{answer.param} cannot be enforced: no value meets it, or it is too deep"
        raise InvalidRequest(message, answer.param) from error
