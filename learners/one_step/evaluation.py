"""The evaluation of a one-step winner against the baselines."""

import functools
from collections.abc import Callable

import numpy as np
import torch

from frame_ecology.ecology.episodes import Episodes
from frame_ecology.frames.rollouts.series import Series
from frame_ecology.judge import exam
from frame_ecology.learners.angle_detection import MAX_LATENT_DIM
from frame_ecology.learners.evaluation import (
    LATENT_SAMPLE_COUNT,
    OpenLoopModel,
    RunEvaluation,
    compute_out_of_range_fraction,
)
from frame_ecology.learners.held_out import VALIDATION_EPISODES, draw_held_out
from frame_ecology.learners.one_step import baselines
from frame_ecology.learners.open_loop import roll_out_latents
from frame_ecology.learners.winner import Winner
from frame_ecology.records.record import Record
from frame_ecology.stats.dimension_estimate import Diagnostics, SeedResult
from frame_ecology.stats.redundant_dimension import has_redundant_dimension
from frame_ecology.types import Array, Stream

# One-step frames have no linear skip connection, so they cannot match a least-squares model whose
# error is below about this value.
LINEAR_ERROR_FLOOR = 0.08


class OneStepEvaluation(RunEvaluation):
    def __init__(self, episodes: Episodes, record: Record, winner: Winner) -> None:
        super().__init__(episodes, record, winner)
        self.transitions = baselines.collect_transitions(episodes)
        self.linear_model = baselines.fit_linear_model(*self.transitions)
        self.exam_stream = stream = draw_held_out(episodes, "exam", exam.EPISODE_COUNT)
        observations, actions, positions = (
            column.cpu().numpy() for column in (stream.readings, stream.actions, stream.positions)
        )
        next_actions = np.roll(np.where(positions > 0, actions, 0), -1)
        self.exam_series = Series(
            observations, observations[:, :0], next_actions, positions, episodes.world.actions
        )
        frame, identity = winner.frame, torch.nn.Identity()
        self.models = {
            "winner": _build_open_loop_model(frame.encoder, frame.move, frame.decoder),
            "linear": _build_open_loop_model(identity, self.linear_model, identity),
        }

    def compute_linear_exam_error(self) -> float:
        return exam.evaluate_predictor(self.linear_model, self.exam_stream).error

    def sample_latents(self) -> tuple[Array, Array, Array]:
        frame, stream = self.winner.frame, self._validation_stream
        latents = frame.encoder(stream.readings[:LATENT_SAMPLE_COUNT].cpu().clone())
        follows = stream.positions[:LATENT_SAMPLE_COUNT].cpu().numpy() > 0
        return latents.numpy(), frame.decoder(latents.clone()).numpy(), follows

    @functools.cached_property
    def has_redundant_dim(self) -> bool:
        """`judge.rent` is low enough for 50 dimensions, so it can admit one that barely helps."""
        winner_number = self.record.result["winner_frame"]
        return self.winner.knobs <= MAX_LATENT_DIM and has_redundant_dimension(
            self.sample_latents()[0], self.record.frames, winner_number, self.angle_count
        )

    @functools.cached_property
    def _validation_stream(self) -> Stream:
        return draw_held_out(self.episodes, "validation", VALIDATION_EPISODES)

    def apply_verdict_errors(self, seed: SeedResult) -> SeedResult:
        return seed._replace(linear=float(np.hypot(seed.linear, LINEAR_ERROR_FLOOR)))

    def compute_diagnostics(self) -> Diagnostics:
        training_rows, exam_rows = self.transitions[0].cpu().numpy(), self.exam_series.observations
        errors = self.record.frames.set_index("frame")["prediction"]
        winner_error = errors[self.record.result["winner_frame"]]
        return Diagnostics(
            steps_per_column=len(np.unique(training_rows.sum(1))) / training_rows.shape[1],
            out_of_range_fraction=compute_out_of_range_fraction(training_rows, exam_rows),
            larger_model_ratio=self._compute_larger_model_ratio(winner_error),
        )


def _build_open_loop_model(
    encode: Callable[..., torch.Tensor],
    move: Callable[..., torch.Tensor],
    decode: Callable[..., torch.Tensor],
) -> OpenLoopModel:
    @torch.no_grad()
    def predict_rows(series: Series, starts: Array, row_count: int) -> Array:
        rows = starts[:, None] + np.minimum(
            np.arange(row_count), series.remaining_rows[starts, None]
        )
        initial = encode(torch.from_numpy(series.observations[starts]))
        actions = torch.from_numpy(series.actions[rows])
        latents = torch.stack(list(roll_out_latents(move, initial, actions)), 1)
        return decode(latents.flatten(0, 1)).reshape(len(starts), row_count, -1).numpy()

    return predict_rows
