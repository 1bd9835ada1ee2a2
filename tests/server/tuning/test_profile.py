import json

import pytest

from tests.support.commands import command


@pytest.mark.parametrize(
    ("engine", "name", "kinds"),
    [
        ("llamacpp", "gemma4", ["sliding window", "full attention"] * 2 + ["shared KV"] * 2),
        ("mlx", "qwen3_5", ["recurrent", "full attention"] * 2),
    ],
)
def test_the_parts_add_up_to_the_whole(engine, name, kinds, published, home):
    result = command("profile", published(engine, name), "--tokens", 40, "--json", home=home)
    report = json.loads(result.stdout or result.stderr)
    assert (report["engine"], report["prefill"]["tokens"], report["decode"]["tokens"]) == (
        engine,
        40,
        1,
    )
    for phase in (report["prefill"], report["decode"]):
        assert [layer["kind"] for layer in phase["layers"]] == kinds
        assert all(
            {"attention", "feed-forward"} <= layer["sections"].keys() for layer in phase["layers"]
        )
        assert phase["outside"].keys() == {"embedding", "output", "sampling"}
        inside = phase["seconds"] - sum(phase["outside"].values())
        assert [sum(phase[key].values()) for key in ("kinds", "sections")] == pytest.approx(
            [inside] * 2
        )
        assert (
            phase["slowest"][0] == max(phase["layers"], key=lambda layer: layer["seconds"])["index"]
        )


def test_the_table(published, home):
    table = command("profile", published("llamacpp", "qwen3_5"), home=home).stdout
    assert all(
        row in table for row in ("layer 3", "recurrent", "feed-forward", "sampling", "slowest")
    )
