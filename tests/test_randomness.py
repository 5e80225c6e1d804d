import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from frame_ecology.randomness import create_rng, draw_normal


def test_draw_normal_passes_kolmogorov_smirnov_test():
    assert stats.kstest(draw_normal(create_rng(1, "test"), [200_000]), "norm").pvalue > 0.01


def test_extreme_uniform_draws_give_finite_normals():
    class ExtremeValueGenerator:
        def random(self, shape, dtype):
            return np.array([0, 1 - 2**-24], dtype)

    assert draw_normal(ExtremeValueGenerator(), [2]).tolist() == pytest.approx(
        stats.norm.ppf([2**-25, 1 - 2**-25]), rel=1e-4
    )


def test_seed_purpose_and_index_each_change_generator():
    keys = [(1, "a", 0), (2, "a", 0), (1, "b", 0), (1, "a", 1), (2**32 + 1, "a", 0)]
    assert len({create_rng(*key).random() for key in keys * 2}) == len(keys)


@given(st.integers(0, 2**63 - 1), st.text(max_size=9), st.integers(0, 2**32 - 1))
def test_create_rng_matches_seed_sequence_with_spawn_key(seed, purpose, index):
    sequence = np.random.SeedSequence(seed, spawn_key=(zlib.crc32(purpose.encode()), index))
    assert create_rng(seed, purpose, index).random() == np.random.default_rng(sequence).random()
