"""`evolve` from initial settings whose learning rate is far too low."""

from importlib.util import find_spec

import pandas as pd
from matplotlib.figure import Figure

from frame_ecology.errors import Refused
from frame_ecology.experiments.reproduction.claims import Check, Claim
from frame_ecology.experiments.reproduction.study import TINY_CYCLES, Lab, Study, results
from frame_ecology.plots import spreads
from frame_ecology.plots.promotion import draw_round_exams
from frame_ecology.plots.style import BLACK, GREEN
from frame_ecology.stats.significance import compare_means

INITIAL_OVERRIDES, CYCLES, ROUND_COUNT = ("world=rover", "frames.rate=0.001"), 50, 3
FIRST_SEARCH_SEED = 100  # The seeds of the `evolve` search must not overlap the study's seeds.
HAS_OPTUNA = find_spec("optuna") is not None
CLAIMS = [
    Claim(
        "evolve-promotes",
        "From a rate 30 times too low on the rover, three rounds promote a champion within 5 "
        "minutes.",
        [Check("share", "promotions >= 1", least=1), Check("share", "seconds < 300", least=1)],
        seeds=range(1, 2),
    ),
    Claim(
        "evolve-holds",
        "On seeds that the loop never touched, the champion's exam error is below the start's, and "
        "compare calls it better.",
        [
            Check("mean", "champion - start", most=0, surely=True),
            Check("share", "verdict == 'better'", least=1),
        ],
    ),
    Claim(
        "evolve-rollback",
        "After a rollback, the champion's settings give exactly the exam errors that the ledger "
        "recorded for the champion before.",
        [Check("share", "restored", least=1)],
        seeds=range(1, 2),
    ),
]


def measure(lab: Lab) -> tuple[pd.DataFrame, Figure]:
    if not HAS_OPTUNA:
        raise Refused(
            "the evolve study needs Optuna; install it with: pip install 'frame-ecology[evolve]'"
        )
    # Imported locally, because these modules import the optional dependency Optuna.
    from frame_ecology.analysis.promotion.evolution import SearchBudget, open_evolution
    from frame_ecology.analysis.promotion.space import parse_search_overrides

    cycles = lab.size(CYCLES, TINY_CYCLES)
    overrides, space = parse_search_overrides(
        [*INITIAL_OVERRIDES, f"cycles={cycles}", f"seed={FIRST_SEARCH_SEED}", *lab.runtime]
    )
    budget = lab.size(SearchBudget(), SearchBudget(trials=2, selection_seeds=1, exam_seeds=2))
    with open_evolution(
        overrides, space, lab.out / f"evolve-{cycles}", budget, lab.tiny
    ) as evolution:
        list(evolution.run_rounds(lab.size(ROUND_COUNT, 1)))
        ledger, restored = evolution.ledger, False
        if len(ledger.lineage) > 1:
            # Roll back a copy of the ledger, so that rerunning the study finds the file unchanged.
            ledger_copy = ledger.model_copy(deep=True)
            ledger_copy.roll_back()
            (rerun,) = evolution.run_candidates(
                [ledger_copy.champion.changes], ledger.champion.seeds
            )
            restored = results(rerun, "exam_error").tolist() == ledger.champion.champion_errors
    errors = {
        name: results(lab.runs(*ledger.build_overrides(changes), cycles=CYCLES), "exam_error")
        for name, changes in (("start", {}), ("champion", ledger.champion.changes))
    }
    table = pd.DataFrame(errors).assign(
        verdict=compare_means(errors["start"], errors["champion"], paired=True).verdict,
        promotions=len(ledger.lineage) - 1,
        seconds=sum(entry.seconds for entry in ledger.entries),
        restored=restored,
    )
    figure, (left, right) = spreads.row(2, 3.6, sharey=True, width_ratios=[3, 2])
    spreads.dots(right, errors, [BLACK, GREEN])
    draw_round_exams(left, ledger.rounds)
    right.set_title("afterwards, on held-out seeds")
    return table, figure


STUDY = Study(
    "Promotion: from a poor start to a champion",
    "In each round Optuna proposes six settings, and the one with the lowest validation error is "
    "compared with the champion in the exam, on ten new seeds. It is promoted only if it is "
    "significantly better.",
    CLAIMS,
    measure,
    seeds=range(1, 17),
    seconds=20,
    by_default=HAS_OPTUNA,
    place=63,
)
