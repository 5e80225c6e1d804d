"""The `frames.*` settings: architecture, initialisation and training."""

from typing import Annotated, Literal

from pydantic import Field

from frame_ecology.configs.sections import (
    AUTO,
    ClassSettings,
    Flag,
    NonNegative,
    Positive,
    Target,
    integer_field,
)

BUILT_IN_FRAME = "frame_ecology.frames.Frame"


class FrameSettings(ClassSettings):
    auto_fields = ("hidden", "rate", "deviation")
    target: Target = Field(BUILT_IN_FRAME, alias="_target_")  # The import path of the frame class.
    hidden: Annotated[int, integer_field(1, 8192)] = AUTO  # the width of each hidden layer
    rate: NonNegative = AUTO  # the learning rate of the frame's optimizer
    deviation: Positive = AUTO  # the standard deviation of the initial weights
    activation: Literal["tanh", "relu", "silu", "gelu"] = "tanh"  # the hidden layers' nonlinearity
    depth: Annotated[int, integer_field(1, 8)] = 1  # the number of hidden layers in each network
    residual: Flag = False  # whether the dynamics output is added to the previous latent
    layer_norm: Flag = False  # whether layer normalisation precedes each activation
    optimizer: Literal["sgd", "momentum", "adam", "adamw"] = "sgd"  # the weight update rule
    weight_decay: NonNegative = 0.0  # as in `torch.optim`: decoupled for adamw, and otherwise L2
    # how the learning rate falls with a frame's age
    lr_schedule: Literal["constant", "linear", "cosine", "exponential", "inverse_sqrt"] = "constant"
    lr_decay_age: Positive = 100.0  # the age in cycles at which a schedule reaches 0.1
    # the training objective
    objective: Literal["chapter", "end_to_end", "latent_consistency", "variational"] = "chapter"
    loss: Literal["squared", "huber"] = (
        "squared"  # the error that the chapter's objective minimises
    )
    gate: Positive = 1.0  # the relative reconstruction error below which an observation is mapped
    norm_cap: Flag = False  # whether weight matrices are clipped to `norm_limit` in each episode
    norm_limit: Positive = 1.2  # a matrix's maximum norm, relative to its expected initial norm
    peek: Flag = False  # whether a frame trains on a transition before predicting it (cheat 6)
