"""The functions that `formulas` calls, on vectors. Those of libm take one scalar at a time."""

import math
from typing import Any

from frame_ecology.frames.compiler.simd import (
    absolute,
    clip_magnitude,
    exp2_integer,
    get_exponent,
    inline,
    maximum,
    minimum,
    round_nearest,
    where,
)

Vector = Any

INFINITY, NAN = math.inf, math.nan


@inline
def clamp(x: Vector, lower: float, upper: float) -> Vector:
    return minimum(maximum(x, lower), upper)


@inline
def clip(x: Vector) -> Vector:
    return clip_magnitude(x, 1)


@inline
def tanh(x: Vector) -> Vector:
    """Lambert's continued fraction."""
    x = clamp(x, -6.2, 6.2)
    s = x * x
    numerator = (((s + 990.0) * s + 135135.0) * s + 4729725.0) * s + 34459425.0
    denominator = (((45.0 * s + 13860.0) * s + 945945.0) * s + 16216200.0) * s + 34459425.0
    return x * numerator / denominator


@inline
def exp(x: Vector) -> Vector:
    """A power of two, times the Taylor series of the remainder. The clamp avoids subnormals."""
    x = clamp(x, -50.0, 50.0)
    exponent = round_nearest(x * 1.4426950409)
    r = x - exponent * 0.6931471806
    s = r * r
    tail = (r * (1 / 6) + 0.5) + s * ((r * (1 / 120) + 1 / 24) + s * (1 / 720))
    return ((r + 1.0) + s * tail) * exp2_integer(exponent)


@inline
def log1p(u: Vector) -> Vector:
    """The series of 2 artanh(u / (2 + u)), for u from -0.5 to 1."""
    r = u / (2.0 + u)
    s = r * r
    return 2.0 * r * (((((s * (1 / 11) + 1 / 9) * s + 1 / 7) * s + 1 / 5) * s + 1 / 3) * s + 1.0)


@inline
def log(x: Vector) -> Vector:
    exponent = clamp(get_exponent(x * 1.4142135624), -126.0, 126.0)
    result = exponent * 0.6931471806 + log1p(x * exp2_integer(0.0 - exponent) - 1.0)
    return where(x > 0.0, result, where(absolute(x) <= 0.0, -INFINITY, NAN))


@inline
def sigmoid(x: Vector) -> Vector:
    return 1.0 / (1.0 + exp(0.0 - x))


@inline
def softplus(x: Vector) -> Vector:
    return maximum(x, 0.0) + log1p(exp(0.0 - absolute(x)))


@inline
def normal_cdf(x: Vector) -> Vector:
    """Formula 26.2.17 of Abramowitz and Stegun."""
    t = 1.0 / (1.0 + 0.2316419 * absolute(x))
    series = (((1.330274429 * t - 1.821255978) * t + 1.781477937) * t - 0.356563782) * t
    tail = 0.3989422804 * exp(-0.5 * x * x) * (series + 0.319381530) * t
    return where(x > 0.0, 1.0 - tail, tail)
