"""What every section of the parameters shares, and the schedule of those that train."""

from difflib import get_close_matches
from typing import Annotated, Any, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

Share = Annotated[float, Field(ge=0, le=1)]


class Section(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, serialize_by_alias=True
    )

    @model_validator(mode="before")
    @classmethod
    def _name_the_misspelt_key(cls, given: Any) -> Any:
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in given if isinstance(given, dict) else ():
            if key not in known:
                close = get_close_matches(str(key).lower(), known, n=1)
                hint = f"did you mean '{close[0]}'?" if close else "remove it."
                raise ValueError(f"unknown parameter '{key}'; {hint}")
        return given


class Schedule(Section):
    """Adam, with a rate that rises from `min_rate` to `max_rate` and falls back in each epoch."""

    epochs: PositiveInt
    steps_per_epoch: PositiveInt
    batch_size: PositiveInt
    min_rate: PositiveFloat
    max_rate: PositiveFloat
    weight_decay: NonNegativeFloat

    @model_validator(mode="after")
    def _rates_rise(self) -> Self:
        if self.min_rate > self.max_rate:
            raise ValueError(f"min_rate {self.min_rate} is above max_rate {self.max_rate}.")
        return self

    @property
    def steps(self) -> int:
        return self.epochs * self.steps_per_epoch

    def describe(self) -> str:
        return (
            f"{self.steps:,} steps of Adam with batches of "
            f"{self.batch_size}, a cyclic learning rate from {self.min_rate:.3g} to "
            f"{self.max_rate:.3g} and weight decay {self.weight_decay:.3g}"
        )
