"""Print the table of what popular models get on a Mac by default, for docs/large-models.md.

.venv/bin/python scripts/mac_defaults.py
"""

from popular_models import BITS, POPULAR

from warmlm.pool.memory.estimate import Estimator
from warmlm.pool.memory.sizing import choose_sizes
from warmlm.tuning.machine_class import mac_budget
from warmlm_engines.protocol import Device

MACS = (16, 24, 32, 48, 64)


def cell(estimator: Estimator, budget: int) -> str:
    sizes = choose_sizes(estimator, estimator.settings, budget, alone=True)
    fits = estimator.estimate(sizes).total <= budget
    return f"{sizes.context:,} / {sizes.parallel}" if fits else "no"


def main() -> None:
    budgets = [mac_budget(size * 2**30) for size in MACS]
    print("| Model | Engine | Weights, GB |", *(f"{size} GB |" for size in MACS))
    print("|" + "---|" * (3 + len(MACS)))
    print("| The budget, GB | | |", *(f"{budget / 1e9:.1f} |" for budget in budgets))
    for name, model in POPULAR.items():
        for place, engine in enumerate(BITS):
            own = model.estimator(engine, Device("Apple", budgets[-1]))
            start = "| |" if place else f"| {name} |"
            cells = (f"{cell(own, budget)} |" for budget in budgets)
            print(start, f"{own.engine.title} | {own.weights_bytes / 1e9:.1f} |", *cells)


if __name__ == "__main__":
    main()
