"""What a frame computes on one observation, as blocks of primitives and weight updates."""

from collections.abc import Collection
from typing import NamedTuple

from frame_ecology.frames.compiler.builder import GraphBuilder, Traces, select_matching_graphs
from frame_ecology.frames.compiler.ir import Node, Parameter, Statement, Update, list_dependencies
from frame_ecology.frames.graph import OpGraph

LOSS_GRADIENTS = {"squared": "x - a", "huber": "clip(x - a)"}  # for output x and target a


class Stage(NamedTuple):
    """One gradient step. It runs if the frame maps the observation and its rate is positive."""

    statements: list[Statement]
    needs_previous: bool  # If so, it is skipped on an episode's first observation.


class Step(NamedTuple):
    """`reconstruct` runs first, and the stages reuse its nodes. `predict` runs if graded."""

    reconstruct: list[Node]
    predict: list[Node]
    stages: list[Stage]
    observation: Node
    latent: Node
    reconstruction: Node
    predicted_latent: Node
    prediction: Node

    @property
    def outputs(self) -> tuple[Node, ...]:
        return self.latent, self.reconstruction, self.predicted_latent, self.prediction

    @property
    def statements(self) -> list[Statement]:
        staged = [statement for stage in self.stages for statement in stage.statements]
        return [*self.reconstruct, *self.predict, *staged]

    @property
    def nodes(self) -> list[Node]:
        """All nodes, including the leaves."""
        candidates = [x for statement in self.statements for x in (*statement.inputs, statement)]
        candidates += self.observation, *self.outputs
        return list(dict.fromkeys(x for x in candidates if isinstance(x, Node)))

    @property
    def parameters(self) -> list[Parameter]:
        users = *self.nodes, *self.statements
        return list(dict.fromkeys(user.parameter for user in users if user.parameter))


def build_step(graphs: tuple[OpGraph, ...], loss: str) -> Step:
    """`graphs` are the frame and its like at other latent dimensions; see `ir.Size`."""
    graphs = select_matching_graphs(graphs)
    encoder: Traces = [[graph.encoder] for graph in graphs]
    decoder: Traces = [[graph.decoder] for graph in graphs]
    dynamics: Traces = [graph.dynamics for graph in graphs]
    builder, size = GraphBuilder(), tuple(graph.encoder.input_dim for graph in graphs)
    previous, current = builder.add_input("previous", size), builder.add_input("current", size)

    builder.weight_version = -1  # With `frames.peek`, the prediction follows the stages.
    predicted_latent = builder.add_net(dynamics, builder.add_net(encoder, previous))
    prediction = builder.add_net(decoder, predicted_latent)
    builder.weight_version = 0
    latent = builder.add_net(encoder, current)
    reconstruction = builder.add_net(decoder, latent)
    reconstruct = list_dependencies([latent.node, reconstruction.node])

    if graphs[0].losses:
        total = builder.add_net([graph.losses for graph in graphs], current, previous)
        updates, _ = builder.differentiate_graph(total, builder.add_literal(1))
        stages = [Stage(_schedule_updates(updates, set(reconstruct)), needs_previous=True)]
    else:  # The chapter: reconstruct and update, then fit the dynamics to re-encoded latents.
        gradient = builder.evaluate(LOSS_GRADIENTS[loss], x=reconstruction.node, a=current.node)
        updates, _ = builder.differentiate_graph(reconstruction, gradient)
        stages = [Stage(_schedule_updates(updates, set(reconstruct)), needs_previous=False)]
        builder.weight_version = 1
        source, target = (builder.detach(builder.add_net(encoder, x)) for x in (previous, current))
        moved = builder.add_net(dynamics, source)
        gradient = builder.evaluate(LOSS_GRADIENTS[loss], x=moved.node, a=target.node)
        updates, _ = builder.differentiate_graph(moved, gradient)
        stages.append(Stage(_schedule_updates(updates, ()), needs_previous=True))

    predict = list_dependencies([predicted_latent.node, prediction.node])
    variables = current, latent, reconstruction, predicted_latent, prediction
    return Step(reconstruct, predict, stages, *(variable.node for variable in variables))


def _schedule_updates(updates: list[Update], available: Collection[Node]) -> list[Statement]:
    """Update a matrix right after its last use, while it is in cache, and the vectors last."""
    nodes = list_dependencies([x for update in updates for x in update.inputs], available)
    positions: dict[Statement, float] = {node: node.index for node in nodes}
    for update in updates:
        required = [x for x in nodes if x in update.inputs or x.parameter == update.parameter]
        last_index = max((node.index for node in required), default=-1)
        positions[update] = last_index + 0.5 if update.products else float("inf")
    return sorted(positions, key=positions.__getitem__)
