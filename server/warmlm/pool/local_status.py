"""The status of a model that runs here, from its plan and its instances."""

import time
from collections.abc import Sequence
from dataclasses import replace

from warmlm.pool.adapters import Registered
from warmlm.pool.instance import Instance
from warmlm.pool.load_plan import LoadPlan
from warmlm.pool.member import Member
from warmlm.pool.running import Running
from warmlm.pool.status import AdapterStatus, Status


def local_status(
    member: Member, plan: LoadPlan | None, instances: Sequence[Instance], requests: int
) -> Status:
    now = instances[-1] if instances else None
    opened = [instance.opened for instance in instances if instance.opened]
    ready = any(instance.state == "ready" for instance in instances)
    running = min(requests, member.parallel) if ready else 0
    uses = [each.worker.memory_use for each in opened if each.worker.memory_use]
    resident = sum(each.worker.resident_bytes for each in opened)
    if plan and not plan.device.dedicated:
        # Such a GPU's buffers are in the system's memory, and only some count as the process's.
        resident = max(resident, sum(use.now for use in uses))
    idle = now and now.state == "ready" and not now.busy
    return Status(
        name=member.name,
        state=member.state,
        error=now.reason if now and now.state == "failed" else None,
        aliases=member.settings.aliases,
        pinned=member.settings.pinned,
        use=plan.card.use if plan else None,
        engine=plan.spec.engine if plan else None,
        device=plan.device.name if plan else None,
        quantization=plan.quantization if plan else None,
        context=plan.spec.context if plan else None,
        kv_tokens=plan.spec.kv_tokens if plan else None,
        estimate=plan.estimate if plan else None,
        memory_bytes=sum(map(plan.budget.held_by, instances)) if plan else 0,
        resident_bytes=resident,
        running=running,
        queued=requests - running,
        idle_seconds=round(time.monotonic() - now.last_used, 1) if now and idle else None,
        adapters=tuple(_adapter_status(member, adapter, opened) for adapter in member.adapters),
        tally=replace(member.tally),
        parallel=plan.spec.parallel if plan else member.settings.parallel,
        batch_tokens=plan.spec.step_tokens if plan else None,
        device_bytes=sum(use.now for use in uses) if uses else None,
        device_peak_bytes=max((use.peak for use in uses), default=None),
        expires_at=now.expires_at if now else None,
        waits=member.waits,
    )


def _adapter_status(member: Member, adapter: Registered, opened: list[Running]) -> AdapterStatus:
    fused = adapter is member.adapters.fused
    loaded = any(fused or each.attachments.has(adapter) for each in opened)
    return AdapterStatus(adapter.name, adapter.name in member.adapters.default, fused, loaded)
