from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.random import default_rng

from frame_ecology.configs.settings import EcologySettings, JudgeSettings, Settings
from frame_ecology.ecology import proposals
from frame_ecology.ecology.population import Population
from frame_ecology.ecology.selections import AgeLayers, Crowded, Tournament
from frame_ecology.ecology.view import PopulationView
from frame_ecology.judge import Judge
from frame_ecology.types import PackedWeights


def create_population(scores, ages=9, **overrides):
    settings = EcologySettings(**{"maturity": 2} | overrides)
    population = Population(settings, Judge(JudgeSettings(rent=0.0)))
    for _ in scores:
        population.add_frame(PackedWeights(1, None), spawned=True, initial_error=0.9)
    population.members["averages"], population.members["age"] = np.array(scores)[:, None], ages
    return population


def build_view(population):
    return PopulationView(population, SimpleNamespace(spec=SimpleNamespace(max_latent_dim=9)))


def compute_bar(count, schedule=None, cycle=1, **overrides):
    population = create_population([1] * count, **overrides)
    population.counters.cycle = cycle
    return Crowded(Settings(ecology=population.settings), schedule).bar(build_view(population))


def evict_above_bar(bar, population):
    population.evict_frames(population.get_mature_mask() & (population.get_scores() > bar))


def list_frame_numbers(population):
    return population.members["number"].tolist()


def test_crowded_eviction_threshold_matches_formula():
    assert compute_bar(3) == pytest.approx(1.6)
    assert compute_bar(29) == pytest.approx(0.8)
    assert compute_bar(56, nursery=True, maturity=29) == pytest.approx(0.8)
    assert compute_bar(29, loosening_bar=True) == pytest.approx(1.6)


def test_bar_schedule_interpolates_linearly():
    bars = [compute_bar(3, [[10, 1], [20, 2]], cycle) for cycle in (1, 10, 15, 20, 99)]
    assert bars == pytest.approx([0.8, 0.8, 1.2, 1.6, 1.6])


def test_age_layers_keep_best_frame_of_each_layer():
    """With maturity 2 and a gap of 10, the layers begin at ages 2, 12 and 32."""
    population = create_population([9, 0.5, 0.4, 0.3, 0.6, 0.1, 0.2], [1, 2, 11, 12, 31, 32, 500])
    layers = AgeLayers(Settings(ecology=population.settings), gap=10, layers=3, keep=1)
    assert sorted(layers.evict(build_view(population), None)) == [1, 4, 6]


def test_tournament_evicts_worst_sampled_frame():
    """Of the 6 pairs of 4 frames, the worst frame loses in 3, and the best in none."""
    population, rng = create_population([0.3, 0.1, 0.4, 0.2, 9], [9, 9, 9, 9, 0]), default_rng(0)
    tournament = Tournament(Settings(ecology=population.settings), k=2, keep=3)
    evictions = Counter(tuple(tournament.evict(build_view(population), rng)) for _ in range(3000))
    sixths = {evicted: count / 500 for evicted, count in evictions.items()}
    assert sixths == pytest.approx({(2,): 3, (0,): 2, (3,): 1}, abs=0.2)


def test_winner_must_be_trained_and_graded_for_a_whole_cycle():
    population = create_population([0.1, 0.2, 0.3, 0.5, 0.4], ages=[0, 1, 5, 5, 1])
    population.counters.cycle = 7
    population.members["birth"] = [7, 7, 2, 2, 6]
    population.members["learned"] = [False, True, False, True, True]
    assert (population.get_best_index(), population.get_best_candidate().number) == (0, 4)
    population.evict_frames(population.members["learned"])
    assert (list_frame_numbers(population), population.get_best_candidate().number) == ([0, 2], 4)
    population.evicted_winner = None
    candidate = population.get_best_candidate()  # Frame 0 has only its initial score.
    assert (candidate.number, candidate.is_eligible) == (2, False)


def test_eviction_keeps_immature_frames_and_last_frame():
    mixed = create_population([0.9, 0.2, 0.9, 0.7], [2, 2, 1, 5])
    all_above_bar = create_population([0.9, 0.7, 0.8, 0.7])
    evict_above_bar(0.5, mixed)
    evict_above_bar(0.5, all_above_bar)
    assert (list_frame_numbers(mixed), list_frame_numbers(all_above_bar)) == ([1, 2], [1])


def test_full_population_replaces_worst_mature_frame_but_keeps_best_frame():
    full = create_population([0.1, 0.5, 0.9], [9, 9, 0], cap=3)
    only_best_is_mature = create_population([0.1, 0.5], [9, 0], cap=2)
    assert full.reserve_slot() and list_frame_numbers(full) == [0, 2]
    assert not only_best_is_mature.reserve_slot() and list_frame_numbers(only_best_is_mature) == [
        0,
        1,
    ]


@given(
    st.lists(
        st.floats(0, 1e300) | st.sampled_from([np.nan, np.inf, -np.inf]), min_size=1, max_size=9
    )
)
def test_non_finite_score_never_ranks_first(scores):
    population = create_population([*scores, 1e300])
    assert np.isfinite([*scores, 1e300][population.get_best_index()])
    evict_above_bar(1e308, population)
    assert np.isfinite(population.members["averages"]).all()


@pytest.mark.parametrize(
    ("rule", "best", "sixteenths"),
    [
        (proposals.nearby, 1, {1: 7, 2: 7, 3: 1, 4: 1}),
        (proposals.climbing, 5, {6: 7, 7: 7, 8: 1, 9: 1}),
        (proposals.propose_for_unmapped, None, {2: 4, 3: 4, 4: 4, 5: 4}),
        (proposals.propose_for_unmapped, 1, {1: 32 / 3, 2: 16 / 3}),
    ],
)
def test_proposals_have_expected_frequencies(rule, best, sixteenths):
    rng = np.random.default_rng(0)
    counts = Counter(rule(best, rng) for _ in range(8000))
    observed = {dim: count / 500 for dim, count in counts.items()}
    assert observed == pytest.approx(sixteenths, abs=0.3)
