"""Small world models that compete under a fair judge."""

# These modules load on first use, so `--help` and a mistyped setting do not wait for torch.
__lazy_modules__ = [
    "frame_ecology.analysis.discovery",
    "frame_ecology.analysis.recorded_frames",
    "frame_ecology.analysis.recorded_world",
    "frame_ecology.learners.winner",
    "frame_ecology.api",
    "frame_ecology.configs.composing",
    "frame_ecology.ecology.curricula",
    "frame_ecology.ecology.episodes",
    "frame_ecology.ecology.experience",
    "frame_ecology.ecology.policies",
    "frame_ecology.ecology.selections",
    "frame_ecology.ecology.spawners",
    "frame_ecology.ecology.view",
    "frame_ecology.errors",
    "frame_ecology.frames",
    "frame_ecology.judge",
    "frame_ecology.plots.plot",
    "frame_ecology.records.record",
    "frame_ecology.records.sweep",
    "frame_ecology.types",
    "frame_ecology.worlds",
    "frame_ecology.worlds.logs.recording",
]

from frame_ecology.analysis.discovery import Discovery
from frame_ecology.analysis.recorded_frames import load_frames, load_winner
from frame_ecology.analysis.recorded_world import load_exam, load_world
from frame_ecology.api import discover, run
from frame_ecology.configs.composing import compose
from frame_ecology.ecology.curricula import Curriculum, Online, Replay
from frame_ecology.ecology.episodes import Episodes
from frame_ecology.ecology.experience import Experience
from frame_ecology.ecology.policies import Competence, Disagreement, Novelty, Policy
from frame_ecology.ecology.selections import AgeLayers, Crowded, Selection, Top, Tournament
from frame_ecology.ecology.spawners import Fresh, Inheriting, Spawner
from frame_ecology.ecology.view import PopulationView
from frame_ecology.errors import Refused
from frame_ecology.frames import Frame
from frame_ecology.judge import Judge
from frame_ecology.learners.winner import Winner
from frame_ecology.plots.plot import plot
from frame_ecology.records.record import Record
from frame_ecology.records.sweep import Sweep, load
from frame_ecology.types import Answers, Stream
from frame_ecology.worlds import Simulated, World
from frame_ecology.worlds.logs.recording import read_log

__all__ = [
    "AgeLayers",
    "Answers",
    "Competence",
    "Crowded",
    "Curriculum",
    "Disagreement",
    "Discovery",
    "Episodes",
    "Experience",
    "Frame",
    "Fresh",
    "Inheriting",
    "Judge",
    "Novelty",
    "Online",
    "Policy",
    "PopulationView",
    "Record",
    "Refused",
    "Replay",
    "Selection",
    "Simulated",
    "Spawner",
    "Stream",
    "Sweep",
    "Top",
    "Tournament",
    "Winner",
    "World",
    "compose",
    "discover",
    "load",
    "load_exam",
    "load_frames",
    "load_winner",
    "load_world",
    "plot",
    "read_log",
    "run",
]
