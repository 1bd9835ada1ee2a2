from types import SimpleNamespace

from warmlm_engines.scheduler import pace


def test_a_chunk_shrinks_with_the_time_spent_and_for_a_longer_sequence(monkeypatch):
    clock = SimpleNamespace(perf_counter=lambda: 0)
    monkeypatch.setattr(pace, "time", clock)
    own = pace.Pace()
    own.observe(tokens=1000, depth=1024, seconds=0.5)
    own.begin_step()
    assert [own.budget(depth) for depth in (0, 1024, 19_456)] == [500, 500, 50]
    clock.perf_counter = lambda: 0.2
    assert own.budget(0) == 100
    clock.perf_counter = lambda: 9
    assert own.budget(0) == 8
