"""What an instance has once its worker takes jobs."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from warmlm.chat.abilities import Abilities, abilities
from warmlm.inference.model import OpenModel
from warmlm.pool.attachments import Attachments
from warmlm.pool.blocking import off_loop
from warmlm.pool.load_plan import LoadPlan
from warmlm.pool.load_planner import LoadPlanner
from warmlm.pool.memory.budget import Tenant
from warmlm.pool.status import Tally
from warmlm.pool.waits import Waits
from warmlm.pool.worker.backoff import Backoff
from warmlm.pool.worker.process import Worker
from warmlm_engines.protocol import Opened


@dataclass(frozen=True, slots=True)
class Upkeep:
    """What a model keeps from one instance to the next."""

    planner: LoadPlanner
    tally: Tally
    backoff: Backoff
    waits: Waits


@dataclass(frozen=True, slots=True)
class Running:
    model: OpenModel
    worker: Worker
    attachments: Attachments
    abilities: Abilities


async def open_model(
    worker: Worker,
    plan: LoadPlan,
    upkeep: Upkeep,
    tenant: Tenant,
    blindness: Callable[[], Awaitable[str | None]],
) -> Running:
    format, count = upkeep.planner.settings.format, upkeep.tally.count_output
    # The template is read while the worker starts.
    opened, able = await asyncio.gather(
        worker.ask(plan.spec, Opened), off_loop(lambda: abilities(plan.card, format))
    )
    context, vocabulary = plan.spec.context, opened.vocabulary
    model = OpenModel(
        tenant.name, plan.card, context, vocabulary, format, worker.run, count, blindness
    )
    if not plan.spec.recipe.pooling:
        worker.expect_grammars(await off_loop(model.grammar_markers))
    attachments = Attachments(worker, plan, upkeep.planner.adapters, tenant, upkeep.waits)
    return Running(model, worker, attachments, able)
