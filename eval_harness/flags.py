"""Options that are both keywords of a function and flags of a command."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from .errors import UsageError
from .keywords import flag


class Flags(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @classmethod
    def pick(cls, given: Mapping[str, Any]) -> Self:
        """Check those of the `given` options that are this class's. None stands for the default."""
        own = {key: value for key, value in given.items() if key in cls.model_fields and value is not None}
        try:
            return cls.model_validate(own)
        except ValidationError as error:
            first = error.errors()[0]
            problem = str(first.get("ctx", {}).get("error", first["msg"])).rstrip(".")
            raise UsageError(f"{flag(str(first['loc'][0]))} {first['input']}: {problem}.") from None
