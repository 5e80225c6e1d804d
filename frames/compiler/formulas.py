"""The pointwise functions of the kernels and their derivatives, under torch's names.

An expression may use the operands `x`, `a` and `b`, and a derivative also the result `y`. It calls
functions that `numba_math` and `triton_ops` both define. A NaN in `x` must reach `y`, so that the
judge sees a frame diverge.
"""

from typing import NamedTuple

OPERAND_PATTERN = r"\b[xyab]\b"


class Formula(NamedTuple):
    value: str
    x_derivative: str | None
    constants: tuple[tuple[str, float], ...] = ()  # torch's arguments, with their defaults
    a_derivative: str | None = None

    @property
    def derivatives(self) -> tuple[str | None, ...]:
        return self.x_derivative, self.a_derivative


def _expand_polynomial(coefficients: tuple[float, ...], variable: str) -> str:
    """Horner's rule, for `coefficients` from the highest degree down."""
    first, *others = coefficients
    return "(" * len(others) + repr(first) + "".join(f" * {variable} + {c!r})" for c in others)


_CENTRAL_ERFINV = (
    2.81022636e-08, 3.43273939e-07, -3.5233877e-06, -4.39150654e-06, 0.00021858087,
    -0.00125372503, -0.00417768164, 0.246640727, 1.50140941,
)  # fmt: skip
_TAIL_ERFINV = (
    -0.000200214257, 0.000100950558, 0.00134934322, -0.00367342844, 0.00573950773,
    -0.0076224613, 0.00943887047, 1.00167406, 2.83297682,
)  # fmt: skip
_SELU_SCALE, _SELU_FLOOR = 1.0507009873554805, 1.7580993408473766
_GELU_TANH = "sigmoid(x * (1.5957691216 + 0.0713548163 * x * x))"
_MISH_GATE = "(2 / (1 + sigmoid(0 - x) * sigmoid(0 - x)) - 1)"  # tanh(softplus(x))
_HARD_SIGMOID = "clamp(x * (1 / 6) + 0.5, 0.0, 1.0)"

# Traced under these names, with the remaining arguments as the operands a and b.
UNARY_FORMULAS = {
    "abs": Formula("absolute(x)", "where(x > 0, 1.0, where(x < 0, -1.0, 0.0))"),
    "celu": Formula(
        "where(x > 0, x, a * (exp(x / a) - 1))", "where(x > 0, 1.0, exp(x / a))", (("alpha", 1),)
    ),
    "elu": Formula(
        "where(x > 0, x, a * (exp(x) - 1))", "where(x > 0, 1.0, a * exp(x))", (("alpha", 1),)
    ),
    "exp": Formula("exp(x)", "y"),
    "gelu": Formula("x * normal_cdf(x)", "normal_cdf(x) + 0.3989422804 * x * exp(-0.5 * x * x)"),
    "gelu_tanh": Formula(
        f"x * {_GELU_TANH}",
        f"{_GELU_TANH} * (1 + (x - y) * (1.5957691216 + 0.2140644488 * x * x))",
    ),
    "hardshrink": Formula(
        "where(absolute(x) <= a, 0.0, x)", "where(absolute(x) <= a, 0.0, 1.0)", (("lambd", 0.5),)
    ),
    "hardsigmoid": Formula(_HARD_SIGMOID, "where(absolute(x) < 3, 1 / 6, 0.0)"),
    "hardswish": Formula(
        f"x * {_HARD_SIGMOID}", "where(x <= -3, 0.0, where(x < 3, x * (1 / 3) + 0.5, 1.0))"
    ),
    "hardtanh": Formula(
        "clamp(x, a, b)",
        "where(x > a, where(x < b, 1.0, 0.0), 0.0)",
        (("min_val", -1), ("max_val", 1)),
    ),
    "leaky_relu": Formula(
        "where(x > 0, x, a * x)", "where(x > 0, 1.0, a)", (("negative_slope", 0.01),)
    ),
    "log": Formula("log(x)", "1 / x"),
    "log_sigmoid": Formula("0 - softplus(0 - x)", "sigmoid(0 - x)"),
    "mish": Formula(f"x * {_MISH_GATE}", f"{_MISH_GATE} + sigmoid(x) * (x - y * {_MISH_GATE})"),
    "reciprocal": Formula("1 / x", "0 - y * y"),
    "relu": Formula("where(x < 0, 0.0, x)", "where(x > 0, 1.0, 0.0)"),
    "relu6": Formula("clamp(x, 0.0, 6.0)", "where(x > 0, where(x < 6, 1.0, 0.0), 0.0)"),
    "rsqrt": Formula("1 / sqrt(x)", "-0.5 * y * y * y"),
    "selu": Formula(
        f"where(x > 0, {_SELU_SCALE} * x, {_SELU_FLOOR} * (exp(x) - 1))",
        f"where(x > 0, {_SELU_SCALE}, {_SELU_FLOOR} * exp(x))",
    ),
    "sigmoid": Formula("sigmoid(x)", "y * (1 - y)"),
    "silu": Formula("x * sigmoid(x)", "y + sigmoid(x) * (1 - y)"),
    "softplus": Formula(
        "where(a * x > b, x, softplus(a * x) / a)",
        "where(a * x > b, 1.0, sigmoid(a * x))",
        (("beta", 1), ("threshold", 20)),
    ),
    "softshrink": Formula(
        "x - clamp(x, 0 - a, a)", "where(absolute(x) <= a, 0.0, 1.0)", (("lambd", 0.5),)
    ),
    "softsign": Formula("x / (1 + absolute(x))", "1 / ((1 + absolute(x)) * (1 + absolute(x)))"),
    "sqrt": Formula("sqrt(x)", "0.5 / y"),
    "square": Formula("x * x", "x + x"),
    "tanh": Formula("tanh(x)", "1 - y * y"),
    "tanhshrink": Formula("x - tanh(x)", "(x - y) * (x - y)"),
    "threshold": Formula(
        "where(x <= a, b, x)", "where(x <= a, 0.0, 1.0)", (("threshold", 0), ("value", 0))
    ),
}
BINARY_FORMULAS = {
    "add": Formula("x + a", "1", a_derivative="1"),
    "sub": Formula("x - a", "1", a_derivative="-1"),
    "mul": Formula("x * a", "a", a_derivative="x"),
    "div": Formula("x / a", "1 / a", a_derivative="0 - y / a"),
    "maximum": Formula(
        "where(x < a, a, x)",
        "where(x < a, 0.0, where(x > a, 1.0, 0.5))",
        a_derivative="where(x < a, 1.0, where(x > a, 0.0, 0.5))",
    ),
    "minimum": Formula(
        "where(x > a, a, x)",
        "where(x > a, 0.0, where(x < a, 1.0, 0.5))",
        a_derivative="where(x > a, 1.0, where(x < a, 0.0, 0.5))",
    ),
}
FORMULAS = {
    **UNARY_FORMULAS,
    **BINARY_FORMULAS,
    "clamp": Formula("clamp(x, a, b)", "where(x < a, 0.0, where(x > b, 0.0, 1.0))"),
    "norm_root": Formula("sqrt(x)", "where(x > 0, 0.5 / y, 0.0)"),  # as in `torch.norm`, at 0
    # sqrt(2) erfinv(x) for x in (-1, 1), given a = -log(1 - x * x): Giles's approximation (2010).
    "normal_quantile": Formula(
        f"1.41421356237 * x * where(a < 5, {_expand_polynomial(_CENTRAL_ERFINV, '(a - 2.5)')}, "
        f"{_expand_polynomial(_TAIL_ERFINV, '(sqrt(absolute(a)) - 3)')})",
        None,
    ),
    "tail_distance": Formula("0 - log((1 - x) * (1 + x))", None),
}
