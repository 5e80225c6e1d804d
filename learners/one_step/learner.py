"""The `Learner` of every curriculum except `rollouts`."""

__lazy_modules__ = [
    "frame_ecology.learners.evaluation",
    "frame_ecology.learners.one_step.evaluation",
    "frame_ecology.learners.stored_metadata",
    "frame_ecology.learners.winner",
]

from collections.abc import Callable
from typing import Any

from frame_ecology.configs.settings import Settings
from frame_ecology.ecology.episodes import Episodes
from frame_ecology.ecology.population import Candidate
from frame_ecology.ecology.run import Run
from frame_ecology.errors import Refused
from frame_ecology.frames import Backend, Frame, FrameSpec, build_backend, find_unused_frame_keys
from frame_ecology.judge import Judge, exam
from frame_ecology.learners.base import ExamErrors, Learner
from frame_ecology.learners.evaluation import RunEvaluation
from frame_ecology.learners.held_out import VALIDATION_EPISODES, draw_held_out, draw_unscaled
from frame_ecology.learners.memory import Allocation
from frame_ecology.learners.one_step import memory, winner_selection
from frame_ecology.learners.one_step.evaluation import OneStepEvaluation
from frame_ecology.learners.stored_metadata import load_frame_spec, load_metadata, load_scale
from frame_ecology.learners.winner import Winner
from frame_ecology.records.record import Arrays, Record
from frame_ecology.types import Stream
from frame_ecology.worlds import World
from frame_ecology.worlds.wrappers import unwrap_world


class OneStepLearner(Learner):
    name, supports_audit = "one_step", True

    def check_components(self, settings: Settings, episodes: Episodes, judge: Judge) -> None:
        if control_dim := unwrap_world(episodes.world).controls:
            cause = f"the world has controls={control_dim}, but only roll-outs learn from controls"
            raise Refused(f"{cause}; use rules=rollout")

    def prepare_data(self, settings: Settings, episodes: Episodes) -> Episodes:
        return episodes

    def build_backend(
        self, settings: Settings, episodes: Episodes, frame_class: type[Frame]
    ) -> Backend:
        world = episodes.world
        spec = FrameSpec.from_settings(settings.frames, frame_class, world.sensors, world.actions)
        return build_backend(settings.backend, spec, settings.frames, world.device)

    def list_allocations(
        self, settings: Settings, world: World, parameter_count: int
    ) -> list[Allocation]:
        return memory.list_allocations(settings, world, parameter_count)

    def find_unused_keys(self, run: Run) -> dict[str, str]:
        unused = find_unused_frame_keys(run.settings.frames, run.backend.spec)
        if run.curriculum.grades_frozen_frames or (
            run.settings.frames.peek and not _trains_on_graded_observations(run.episodes)
        ):
            unused["frames.peek"] = "frames do not train on the observations that are graded"
        return unused

    def select_winner(self, run: Run) -> Candidate:
        return winner_selection.select_winner(run)

    def build_validator(self, episodes: Episodes) -> Callable[[Any], float]:
        stream = draw_held_out(episodes, "validation", VALIDATION_EPISODES)
        return lambda module: exam.compute_mean_errors([module], stream)[0]

    def draw_exam(self, episodes: Episodes) -> Stream:
        return draw_unscaled(episodes, "exam", exam.EPISODE_COUNT)

    def compute_exam_errors(self, episodes: Episodes, stream: Stream, module: Any) -> ExamErrors:
        mean = episodes.get_mean_observation()
        predictors = module, exam.predict_persistence, lambda previous, _: mean.expand_as(previous)
        return ExamErrors(*exam.compute_mean_errors(predictors, episodes.scale_stream(stream)))

    def compute_persistence_error(self, episodes: Episodes, stream: Stream) -> float:
        return exam.compute_mean_errors([exam.predict_persistence], episodes.scale_stream(stream))[
            0
        ]

    def load_spec(self, record: Record, arrays: Arrays, frame_class: type[Frame]) -> Any:
        return load_frame_spec(record, frame_class)

    def build_winners(
        self, record: Record, arrays: Arrays, modules: dict[int, Any]
    ) -> dict[int, Winner]:
        scale = load_scale(arrays)
        names, reader = load_metadata(record, scale)
        return {number: Winner(module, scale, names, reader) for number, module in modules.items()}

    def evaluate_run(self, episodes: Episodes, record: Record, winner: Winner) -> RunEvaluation:
        return OneStepEvaluation(episodes, record, winner)


def _trains_on_graded_observations(episodes: Episodes) -> bool:
    experience = episodes.take(0, episodes.world.block)
    return bool((experience.eval_mask & experience.lr_scale).any())
