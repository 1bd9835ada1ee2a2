import asyncio

import pytest

from warmlm.errors import ModelUnavailable
from warmlm.pool import machine
from warmlm.settings import ModelSettings
from warmlm_engines.protocol import Device


@pytest.mark.parametrize("error", [ModelUnavailable("no driver"), TimeoutError()], ids=repr)
def test_a_failed_probe_is_made_again_only_for_a_load(monkeypatch, error):
    answers = [error, Device("cpu", None)]

    async def probe(*_):
        if isinstance(answer := answers.pop(0), Exception):
            raise answer
        return answer

    async def ask():
        own, settings = machine.Machine(None), ModelSettings(source="a/b")
        asked = (own.device("llamacpp", settings) for _ in range(5))
        failures = await asyncio.gather(*asked, return_exceptions=True)
        assert {(type(f), str(f)) for f in failures} == {(ModelUnavailable, str(failures[0]))}
        own.forget_failures()
        assert (await own.device("llamacpp", settings))[0].name == "cpu"

    monkeypatch.setattr(machine, "run_one_off", probe)
    asyncio.run(ask())
