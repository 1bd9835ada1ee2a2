import asyncio
from functools import wraps
from itertools import count
from random import Random

import pytest

from warmlm.errors import NoRoom
from warmlm.pool.memory.budget import Budget

GB = 10**9


class Tenant:
    def __init__(self, name, last_used=0, busy=False, pinned=False):
        self.name, self.last_used, self.busy, self.pinned = name, last_used, busy, pinned
        self.leaving = False

    def retire(self, reason):
        self.leaving = True


def in_a_loop(test):
    return wraps(test)(lambda **arguments: asyncio.run(test(**arguments)))


async def start(budget, tenant, gigabytes, reach="busy"):
    task = asyncio.create_task(budget.claim(tenant, gigabytes * GB, reach))
    await turns()
    return task


async def turns():
    for _ in range(5):
        await asyncio.sleep(0)


async def filled(*tenants, patience=1000):
    budget = Budget(len(tenants) * GB, patience)
    for tenant in tenants:
        await budget.claim(tenant, GB, "free")
    return budget


@in_a_loop
async def test_the_idle_leave_least_recently_used_first_and_before_the_newcomer_loads():
    tenants = [Tenant("a", 5), Tenant("b", 3), Tenant("c", 4), Tenant("d", 1, busy=True)]
    budget = await filled(*tenants, Tenant("pinned", pinned=True))
    claim = await start(budget, Tenant("new"), 2)
    assert [tenant.name for tenant in tenants if tenant.leaving] == ["b", "c"]

    budget.release(tenants[1])
    returning = await start(budget, Tenant("b"), 1)
    assert not claim.done()
    assert not returning.done()
    budget.release(tenants[2])
    await claim


@in_a_loop
async def test_a_claim_waits_for_a_busy_tenant_evicts_nobody_in_vain_and_lets_others_pass():
    busy, idle = Tenant("busy", busy=True), Tenant("idle")
    budget = await filled(busy, idle)
    large = await start(budget, Tenant("large"), 2)
    assert not (large.done() or busy.leaving or idle.leaving)

    passing = await start(budget, small := Tenant("small"), 1)
    budget.release(idle)
    await passing
    busy.busy = False
    budget.settle()
    assert (busy.leaving, small.leaving) == (True, True)


@in_a_loop
async def test_a_tenant_that_is_never_idle_is_retired_in_the_end_but_keeps_its_room_till_done():
    busy = Tenant("busy", busy=True)
    budget = await filled(busy, patience=0)
    claim = await start(budget, Tenant("new"), 1)
    assert busy.leaving
    assert not claim.done()
    budget.release(busy)
    await claim


@in_a_loop
async def test_refusals_give_the_numbers():
    budget = await filled(Tenant("kept", pinned=True), Tenant("busy", busy=True), patience=0)
    for size, reach, message in [
        (2, "busy", "budget is 2.00 GB, of which 1.00 GB is pinned by kept"),
        (1, "soon", "are busy"),
        (1, "free", "2.00 GB is in use"),
    ]:
        with pytest.raises(NoRoom, match=message):
            await budget.claim(Tenant("new"), size * GB, reach)


@in_a_loop
async def test_a_tenant_that_has_left_is_granted_nothing():
    growing, idle = Tenant("growing", busy=True), Tenant("idle")
    budget = await filled(growing, idle)
    more = await start(budget, growing, 1, "soon")
    budget.release(growing)
    with pytest.raises(NoRoom):
        await more
    assert budget.used == GB


@pytest.mark.parametrize("seed", range(20))
@in_a_loop
async def test_under_random_use_the_total_holds_and_every_claim_ends(seed):
    random, clock = Random(seed), count()
    budget = Budget(6 * GB, patience=random.choice([0, 1000]))

    async def stay(tenant):
        try:
            await budget.claim(tenant, random.randint(1, 4) * GB, "busy")
            for _ in range(random.randint(1, 30)):
                assert budget.used <= budget.total
                await asyncio.sleep(0)
            tenant.busy, tenant.last_used = False, next(clock)
            budget.settle()
            served.append(tenant)
            while not tenant.leaving:
                await asyncio.sleep(0)
        finally:
            budget.release(tenant)

    served, stays = [], {}
    for number in range(40):
        tenant = Tenant(str(number), busy=True)
        stays[tenant] = asyncio.create_task(stay(tenant))
        if random.random() < 0.2:
            stays.pop(random.choice(list(stays))).cancel()
        await turns()
    for _ in range(1000):
        await turns()
    assert set(stays) <= set(served)


@in_a_loop
async def test_one_that_is_leaving_does_not_wait_for_its_pinned_successors_room():
    old = Tenant("a", busy=True, pinned=True)
    budget = await filled(old, Tenant("a", pinned=True))
    old.leaving = True
    claim = await start(budget, old, 1, "soon")
    with pytest.raises(NoRoom, match="is pinned by a"):
        claim.result()
