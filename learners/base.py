"""The interface between the rest of the package and a way of training frames."""

__lazy_modules__ = ["frame_ecology.learners.evaluation", "frame_ecology.learners.winner"]

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from frame_ecology.configs.settings import Settings
from frame_ecology.ecology.episodes import Episodes
from frame_ecology.ecology.population import Candidate
from frame_ecology.ecology.run import Run
from frame_ecology.errors import Refused
from frame_ecology.frames import Backend, Frame
from frame_ecology.judge import Judge
from frame_ecology.learners.evaluation import RunEvaluation
from frame_ecology.learners.memory import Allocation
from frame_ecology.learners.winner import Winner
from frame_ecology.records.record import Arrays, Record
from frame_ecology.types import Stream
from frame_ecology.worlds import World


class ExamErrors(NamedTuple):
    """Mean one-step errors on the exam. The field names are keys of a run's result."""

    exam_error: float
    persistence_error: float
    mean_error: float


class Learner(Protocol):
    """A stateless object. A curriculum names its learner, and `run.json` stores that name."""

    name: str
    supports_audit: bool  # whether the learner's modules implement `Frame`, as the audit requires

    def check_components(self, settings: Settings, episodes: Episodes, judge: Judge) -> None:
        """Raise `Refused` for a world, policy, judge or setting that this learner cannot use."""

    def prepare_data(self, settings: Settings, episodes: Episodes) -> Episodes:
        """Return the episodes that the curriculum receives. Their `state_dict` is checkpointed."""

    def build_backend(
        self, settings: Settings, episodes: Episodes, frame_class: type[Frame]
    ) -> Backend:
        """Return the back end that trains this run's frames on the prepared `episodes`."""

    def list_allocations(
        self, settings: Settings, world: World, parameter_count: int
    ) -> list[Allocation]:
        """Estimate the memory for training frames of `parameter_count` parameters each."""

    def find_unused_keys(self, run: Run) -> dict[str, str]:
        """Return the dotted keys that have no effect under this learner, each with the reason."""

    def select_winner(self, run: Run) -> Candidate:
        """Choose among the final population, without the exam or the validation episodes."""

    def build_validator(self, episodes: Episodes) -> Callable[[Any], float]:
        """Return a function from a trained module to its validation error."""

    def draw_exam(self, episodes: Episodes) -> Stream:
        """Return the exam's episodes, in the world's own units."""

    def compute_exam_errors(self, episodes: Episodes, stream: Stream, module: Any) -> ExamErrors:
        """Evaluate a trained module and the baselines on the result of `draw_exam`."""

    def compute_persistence_error(self, episodes: Episodes, stream: Stream) -> float:
        """Return that baseline's error alone, which shows whether a rebuilt world is the same."""

    def load_spec(self, record: Record, arrays: Arrays, frame_class: type[Frame]) -> Any:
        """Return the back end's `spec` as it was when the checkpoint `arrays` was written."""

    def build_winners(
        self, record: Record, arrays: Arrays, modules: dict[int, Any]
    ) -> dict[int, Winner]:
        """Wrap each module so that it takes and returns observations in the world's units."""

    def evaluate_run(self, episodes: Episodes, record: Record, winner: Winner) -> RunEvaluation:
        """Return the comparison with baselines on which `discover` bases its verdict."""


_LEARNERS: dict[str, Learner] = {}


def register_learner(learner: Learner) -> None:
    """Register `learner` under `learner.name`, unless a learner of another class has that name.

    Classes are compared by qualified name, so re-running a notebook cell replaces the learner.
    """
    registered_path, new_path = (
        f"{type(instance).__module__}.{type(instance).__qualname__}"
        for instance in (_LEARNERS.get(learner.name, learner), learner)
    )
    if registered_path != new_path:
        raise Refused(
            f"the learner name {learner.name!r} is already registered by {registered_path}; "
            f"set another `name` in {new_path}"
        )
    _LEARNERS[learner.name] = learner


def get_learner(name: str) -> Learner:
    """Look a learner up by name. A record only names its learner, so loading imports no code."""
    if name not in _LEARNERS:
        fix = "import the module that calls register_learner for it"
        raise Refused(f"the learner {name!r} is not one of {', '.join(_LEARNERS)}; {fix}")
    return _LEARNERS[name]
