"""The CVAE that draws the next visit."""

from typing import Annotated, Literal

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)

from amdprog.params.section import Schedule, Section


class CvaeParams(Section):
    """Channels double with each level. z has `latent` channels on the coarsest level's grid."""

    channels: Annotated[int, Field(ge=2)] = 32
    levels: Annotated[int, Field(ge=1, le=6)] = 4
    latent: PositiveInt = 4


class RegressorParams(Schedule):
    """The self-normalising MLP that predicts the next visit's measurements."""

    hidden: PositiveInt = 64
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.05
    epochs: PositiveInt = 30
    steps_per_epoch: PositiveInt = 50
    batch_size: PositiveInt = 32
    min_rate: PositiveFloat = 1e-4
    max_rate: PositiveFloat = 3e-3
    weight_decay: NonNegativeFloat = 1e-2


class NextVisitParams(Schedule):
    """The CVAE that draws the next visit. Up to `graded_patients` join its held-out patients."""

    sequences: Literal["overlapping", "disjoint"] = "overlapping"
    max_gap_months: PositiveFloat = 18.0
    min_sequences: PositiveInt = 20
    patch: Annotated[int, Field(ge=8)] = 170
    network: CvaeParams = CvaeParams()
    kl_weight: PositiveFloat = 0.025
    epochs: PositiveInt = 40
    steps_per_epoch: PositiveInt = 500
    batch_size: PositiveInt = 16
    min_rate: PositiveFloat = 1e-5
    max_rate: PositiveFloat = 1e-3
    weight_decay: NonNegativeFloat = 0.0
    validation_patches: PositiveInt = 1024
    regressor: RegressorParams = RegressorParams()
    graded_patients: NonNegativeInt = 100
