"""The gate's `--assert`: one comparison of a run's results. It is parsed, and never executed."""

import operator
import re
from typing import Any, NamedTuple

from frame_ecology.errors import Refused

RESULT_KEYS = (
    "best_dim",
    "winner_dim",
    "best_age",
    "mature",
    "population",
    "exam_error",
    "persistence_error",
    "mean_error",
    "validation_error",
)
OPERATORS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
}
NUMBER_PATTERN = r"-?\d*\.?\d+(?:e-?\d+)?"


class Assertion(NamedTuple):
    left: str
    operator: str
    right: str

    @classmethod
    def from_text(cls, text: str) -> "Assertion":
        keys, operators = "|".join(RESULT_KEYS), "|".join(OPERATORS)
        match = re.fullmatch(rf"\s*({keys})\s*({operators})\s*({keys}|{NUMBER_PATTERN})\s*", text)
        if not match:
            raise Refused(
                f"cannot parse --assert {text!r}; write a comparison such as 'exam_error < 0.3', "
                f"using {', '.join(RESULT_KEYS)}"
            )
        return cls(*match.groups())

    def is_satisfied_by(self, result: dict[str, Any]) -> bool:
        right = result[self.right] if self.right in RESULT_KEYS else float(self.right)
        return OPERATORS[self.operator](result[self.left], right)


BEATS_PERSISTENCE = Assertion("exam_error", "<", "persistence_error")
