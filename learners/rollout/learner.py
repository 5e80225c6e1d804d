"""The `Learner` of `curriculum=rollouts`."""

__lazy_modules__ = [
    "frame_ecology.learners.evaluation",
    "frame_ecology.learners.rollout.evaluation",
    "frame_ecology.learners.rollout.winner",
    "frame_ecology.learners.stored_metadata",
    "frame_ecology.learners.winner",
]

from collections.abc import Callable
from typing import Any

from frame_ecology.configs.settings import Settings
from frame_ecology.ecology.episodes import Episodes
from frame_ecology.ecology.population import Candidate
from frame_ecology.ecology.rollout_dataset import RolloutDataset
from frame_ecology.ecology.run import Run
from frame_ecology.errors import Refused
from frame_ecology.frames import Backend, Frame, FrameSpec, find_unused_frame_keys
from frame_ecology.frames.rollouts.backend import build_rollout_backend
from frame_ecology.frames.rollouts.frame import RolloutSpec
from frame_ecology.judge import Judge
from frame_ecology.judge.stretches import StretchJudge
from frame_ecology.learners.base import ExamErrors, Learner
from frame_ecology.learners.evaluation import RunEvaluation
from frame_ecology.learners.memory import Allocation
from frame_ecology.learners.rollout import exam, memory
from frame_ecology.learners.rollout.evaluation import RolloutEvaluation
from frame_ecology.learners.rollout.winner import RolloutWinner
from frame_ecology.learners.stored_metadata import load_frame_spec, load_metadata, load_scale
from frame_ecology.learners.winner import Winner
from frame_ecology.records.record import Arrays, Record
from frame_ecology.types import Stream
from frame_ecology.worlds import World
from frame_ecology.worlds.log import Log
from frame_ecology.worlds.world import is_time_varying
from frame_ecology.worlds.wrappers import unwrap_world

UNUSED_FRAME_SETTINGS: tuple[str, ...] = (
    "optimizer",
    "loss",
    "gate",
    "norm_cap",
    "norm_limit",
    "peek",
)
UNUSED_FRAME_SETTINGS += ("objective", "weight_decay", "lr_schedule", "lr_decay_age")


class RolloutLearner(Learner):
    """Its methods receive the `RolloutDataset` that `prepare_data` returned."""

    name, supports_audit = "rollout", False

    def check_components(self, settings: Settings, episodes: Episodes, judge: Judge) -> None:
        if not isinstance(judge, StretchJudge):
            cause = f"curriculum=rollouts needs a StretchJudge, but judge is {type(judge).__name__}"
            raise Refused(f"{cause}; use rules=rollout")
        if (
            episodes.collector
            or episodes.has_pending_shift
            or is_time_varying(unwrap_world(episodes.world))
        ):
            cause = "curriculum=rollouts learns from one fixed set of episodes"
            raise Refused(f"{cause}; for a policy or a world that changes, use rules=discover")
        if not settings.search.replay:
            raise Refused(
                "with search.replay=0, the roll-out learner performs no training steps; set "
                "search.replay above 0"
            )

    def prepare_data(self, settings: Settings, episodes: Episodes) -> Episodes:
        return RolloutDataset(episodes.world, settings.seed, settings.search)

    def build_backend(self, settings: Settings, episodes: Any, frame_class: type[Frame]) -> Backend:
        world, frames = episodes.world, settings.frames.model_copy(update={"residual": False})
        frame_spec = FrameSpec.from_settings(frames, frame_class, world.sensors, world.actions)
        return build_rollout_backend(
            settings.backend, episodes.profile.build_spec(frame_spec), world.device
        )

    def list_allocations(
        self, settings: Settings, world: World, parameter_count: int
    ) -> list[Allocation]:
        return memory.list_allocations(settings, world, parameter_count)

    def find_unused_keys(self, run: Run) -> dict[str, str]:
        unused = find_unused_frame_keys(run.settings.frames, run.backend.spec.frame_spec)
        # For roll-outs, only `spec.uses_weight_std` determines if `frames.deviation` is used.
        unused.pop("frames.deviation", None)
        if not run.backend.spec.uses_weight_std:
            unused["frames.deviation"] = "the frame class initialises all of its hidden layers"
        unused["frames.residual"] = "under roll-outs the dynamics always predict a change"
        for name in UNUSED_FRAME_SETTINGS:
            unused[f"frames.{name}"] = "roll-outs have their own loss and optimiser"
        if isinstance(run.episodes.world, Log):
            reason = "roll-outs learn from the whole log, uncut"
            unused |= {"world.length": reason, "search.warm_up": reason}
        return unused

    def select_winner(self, run: Run) -> Candidate:
        # No regrading is needed, since the last cycle graded frozen frames on held-out rows.
        return run.population.get_best_candidate()

    def build_validator(self, episodes: Any) -> Callable[[Any], float]:
        series, held_out = episodes.profile.series, episodes.profile.held_out
        return lambda module: exam.compute_one_step_errors(module, series, held_out)["winner"]

    def draw_exam(self, episodes: Episodes) -> Stream:
        return exam.draw_exam(episodes.world, episodes.seed)

    def compute_exam_errors(self, episodes: Any, stream: Stream, module: Any) -> ExamErrors:
        return ExamErrors(
            *exam.compute_one_step_errors(module, episodes.build_series(stream)).values()
        )

    def compute_persistence_error(self, episodes: Any, stream: Stream) -> float:
        return exam.compute_one_step_errors(None, episodes.build_series(stream))["persistence"]

    def load_spec(self, record: Record, arrays: Arrays, frame_class: type[Frame]) -> Any:
        look_back, stride = int(arrays["look_back"]), int(arrays["stride"])
        control_dim = len(arrays["control_mean"])
        return RolloutSpec(load_frame_spec(record, frame_class), control_dim, look_back, stride)

    def build_winners(
        self, record: Record, arrays: Arrays, modules: dict[int, Any]
    ) -> dict[int, Winner]:
        scale, control_scale = load_scale(arrays), load_scale(arrays, "control_")
        names, reader = load_metadata(record, scale, control_scale)
        return {
            number: RolloutWinner(module, scale, names, reader, control_scale)
            for number, module in modules.items()
        }

    def evaluate_run(self, episodes: Any, record: Record, winner: Winner) -> RunEvaluation:
        return RolloutEvaluation(episodes, record, winner)
