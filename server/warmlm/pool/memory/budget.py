"""Who holds how much of one memory, and who must leave for whom."""

import asyncio
from dataclasses import dataclass, field
from typing import Literal, Protocol

from warmlm.errors import NoRoom
from warmlm.units import size_text

# Whose room a claim may take: nobody's; that of tenants who are idle, or soon become so; anybody's.
Reach = Literal["free", "soon", "busy"]


class Tenant(Protocol):
    name: str
    pinned: bool
    leaving: bool
    last_used: float

    @property
    def busy(self) -> bool: ...

    def retire(self, reason: str) -> None:
        """Become `leaving`: take no more requests, and release the room after the last one."""


@dataclass(eq=False, slots=True)
class _Claim:
    tenant: Tenant
    size: int
    reach: Reach
    granted: asyncio.Future[None] = field(default_factory=asyncio.Future)
    overdue: bool = False


class Budget:
    """Room counts as held until its tenant's process has ended, so the total is never exceeded.

    A claim that waits for busy tenants lets others pass, but only for `patience` seconds. Then
    those tenants are retired, so that a steady flow of requests to them cannot starve it.
    """

    def __init__(self, total: int, patience: float = 30) -> None:
        self.total = total
        self._patience = patience
        self._held: dict[Tenant, int] = {}
        self._claims: list[_Claim] = []

    @property
    def used(self) -> int:
        return sum(self._held.values())

    def held_by(self, tenant: Tenant) -> int:
        return self._held.get(tenant, 0)

    def attainable(self, name: str) -> int:
        """The most that a model could ever get."""
        return self.total - sum(self._held[t] for t in self._pinned() if t.name != name)

    async def claim(self, tenant: Tenant, size: int, reach: Reach) -> None:
        """Add to what the tenant holds, or raise `NoRoom`."""
        claim = _Claim(tenant, size, reach)
        # A busy tenant that wants more goes first: those in the queue may be waiting for its work.
        self._claims.insert(0 if reach == "soon" else len(self._claims), claim)
        timer = asyncio.get_running_loop().call_later(self._patience, self._lose_patience, claim)
        try:
            self.settle()
            await claim.granted
        finally:
            timer.cancel()
            self._claims.remove(claim)
            self.settle()

    def release(self, tenant: Tenant, size: int | None = None) -> None:
        """Give back some of its room, or all."""
        if size is None:
            self._held.pop(tenant, 0)
            for claim in self._claims:
                if claim.tenant is tenant and not claim.granted.done():
                    claim.granted.set_exception(NoRoom("the model was unloaded"))
        elif tenant in self._held:
            self._held[tenant] -= size
            if not self._held[tenant]:
                del self._held[tenant]
        self.settle()

    def settle(self) -> None:
        """Serve the claims in order. Call this whenever a tenant has become idle."""
        blocked = False
        for claim in self._claims:
            if claim.granted.done():
                continue
            if refusal := self._refusal(claim, blocked):
                claim.granted.set_exception(NoRoom(refusal))
            elif not blocked and self.used + claim.size <= self.total:
                self._held[claim.tenant] = self.held_by(claim.tenant) + claim.size
                claim.granted.set_result(None)
            elif not blocked:
                victims = self._victims(claim)
                # Those behind must not take the room that is being cleared.
                if blocked := claim.overdue or not any(victim.busy for victim in victims):
                    for victim in victims:
                        victim.retire(f"to make room for {claim.tenant.name}")

    def _refusal(self, claim: _Claim, blocked: bool) -> str | None:
        budget = f"the memory budget is {size_text(self.total)}"
        # Its own successor counts too, or it would wait for ever for room that nobody gives up.
        pinned = [tenant for tenant in self._pinned() if tenant is not claim.tenant]
        kept = sum(self._held[tenant] for tenant in pinned)
        if self.held_by(claim.tenant) + claim.size > self.total - kept:
            names = ", ".join(tenant.name for tenant in pinned)
            return budget + (f", of which {size_text(kept)} is pinned by {names}" if names else "")
        if claim.reach == "free" and (blocked or self.used + claim.size > self.total):
            return f"{budget}, of which {size_text(self.used)} is in use"
        if claim.reach == "soon" and claim.overdue and any(v.busy for v in self._victims(claim)):
            return f"{budget}, and the models that hold the rest are busy"
        return None

    def _victims(self, claim: _Claim) -> list[Tenant]:
        """Who must go: those on their way out, then the idle, least recently used first."""
        others = (t for t in self._held if t is not claim.tenant and (t.leaving or not t.pinned))
        lack, victims = self.used + claim.size - self.total, []
        for tenant in sorted(others, key=lambda t: (t.busy, not t.leaving, t.last_used)):
            if lack > 0:
                victims.append(tenant)
                lack -= self._held[tenant]
        return victims

    def _pinned(self) -> list[Tenant]:
        return [tenant for tenant in self._held if tenant.pinned and not tenant.leaving]

    def _lose_patience(self, claim: _Claim) -> None:
        claim.overdue = True
        self.settle()
