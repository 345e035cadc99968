"""Derives the math library's constants and polynomials, and writes them to src/math/tables.rs. Needs mpmath."""

import textwrap
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mpmath import mp  # type: ignore[import-untyped]

mp.prec = 400
Real = Any  # mpmath's numbers have no type annotations
Function = Callable[[Real], Real]

SAMPLES = 160
REWEIGHTINGS = 8
# What a polynomial may add to its function's relative error, in halves of the format's epsilon.
ERROR_GOAL = 0.2


@dataclass(frozen=True)
class Format:
    """A float type, with what the library's code assumes of it."""

    field: str
    bits: int
    max_exponent: int
    limb_bits: int
    window_limbs: int
    erf_limit: float
    gelu_limit: float

    def round(self, value: Real, spare_bits: int = 0) -> Real:
        with mp.workprec(self.bits - spare_bits):
            return +value

    def literal(self, value: Real) -> str:
        """The shortest decimal that reads back as the value."""
        candidates = (f"{float(value):.{digits}e}" for digits in range(17))
        return repr(float(next(text for text in candidates if self.round(mp.mpf(text)) == value)))


FORMATS = (
    Format("single", bits=24, max_exponent=127, limb_bits=24, window_limbs=4, erf_limit=4, gelu_limit=15),
    Format("double", bits=53, max_exponent=1023, limb_bits=30, window_limbs=6, erf_limit=6, gelu_limit=39),
)


@dataclass(frozen=True)
class Fit:
    """A function to approximate, and how much an error in it changes the final result, relatively."""

    low: Real
    high: Real
    function: Function
    weight: Function
    goal: float | None = None


def least_squares(xs: list[Real], ys: list[Real], weights: list[Real], powers: range) -> list[Real]:
    """The coefficients of these powers that minimise the weighted sum of squared errors."""
    moments, projections, terms = [], [], weights
    for _ in range(2 * powers.stop):
        moments.append(mp.fsum(terms))
        projections.append(mp.fdot(terms, ys))
        terms = [term * x for term, x in zip(terms, xs, strict=True)]
    normal = mp.matrix([[moments[i + j] for j in powers] for i in powers])
    return list(mp.lu_solve(normal, [projections[i] for i in powers]))


def polynomial(fit: Fit, form: Format) -> list[Real]:
    """The shortest polynomial that meets the goal, lowest power first. Lawson's reweighting nears the minimax one."""
    middle, radius = mp.mpf(fit.high + fit.low) / 2, mp.mpf(fit.high - fit.low) / 2
    xs = [middle + radius * mp.cospi(mp.mpf(2 * i + 1) / (2 * SAMPLES)) for i in range(SAMPLES)]
    ys, scales = [fit.function(x) for x in xs], [abs(fit.weight(x)) for x in xs]
    goal = fit.goal or ERROR_GOAL * 2.0**-form.bits
    for count in range(2, 40):
        weights = [scale**2 for scale in scales]
        for _ in range(REWEIGHTINGS):
            exact = least_squares(xs, ys, weights, range(count))
            errors = [abs(evaluate(exact, x) - y) * scale for x, y, scale in zip(xs, ys, scales, strict=True)]
            if max(errors) > 8 * goal:
                break
            weights = [weight * error for weight, error in zip(weights, errors, strict=True)]
        if max(errors) <= goal:
            return rounded_fit(xs, ys, weights, count, form)
    raise ValueError("no polynomial meets the goal")


def evaluate(coefficients: list[Real], x: Real) -> Real:
    total = 0
    for coefficient in reversed(coefficients):
        total = total * x + coefficient
    return total


def rounded_fit(xs: list[Real], ys: list[Real], weights: list[Real], count: int, form: Format) -> list[Real]:
    """Rounds one coefficient at a time, so that the later ones make up for it."""
    coefficients: list[Real] = []
    for power in range(count):
        rest = [y - evaluate(coefficients, x) for x, y in zip(xs, ys, strict=True)]
        coefficients.append(form.round(least_squares(xs, rest, weights, range(power, count))[0]))
    return coefficients


def odd(function: Function, limit: Real) -> Fit:
    """P in f(x) = x + x^3 P(x^2), for x up to the limit."""
    return Fit(0, limit**2, lambda z: (function(z**0.5) - z**0.5) / z**1.5, lambda z: z**1.5 / function(z**0.5))


def gelu(form: Format) -> Fit:
    """The variable is centred, since the coefficients otherwise grow large and cancel."""

    def divisor(t: Real) -> Real:
        a = 4 * t / (1 - t)
        return mp.exp(-a * a / 2) / mp.ncdf(-a)

    def bend(t: Real) -> Real:
        return (divisor(t) - 2) / t - 4 * mp.sqrt(2 * mp.pi) / (1 - t)

    end = form.gelu_limit / (form.gelu_limit + 4)
    return Fit(-0.5, end - 0.5, lambda u: bend(u + 0.5), lambda u: (u + 0.5) / divisor(u + 0.5))


def fits(form: Format) -> Iterator[tuple[str, str, Fit]]:
    # Each range has a margin, since the reductions pick their multiple from a rounded product.
    r, angle, s = mp.mpf(0.348), mp.mpf(0.795), mp.mpf(0.1716)

    def log_series(z: Real) -> Real:
        return (2 * mp.atanh(z**0.5) / z**0.5 - 2) / z

    exponential = Fit(-r, r, lambda x: (mp.expm1(x) - x) / x**2, lambda x: x**2 / mp.exp(x))
    yield "EXPM1", "exp(r) = 1 + r + r² P(r)", exponential
    yield "SINH", "sinh(x) = x + x³ P(x²)", odd(mp.sinh, mp.mpf(1))
    yield "LOG", "2 atanh(s) = 2s + s³ P(s²)", Fit(0, s**2, log_series, lambda z: z / 2)
    # `pow` multiplies the logarithm's error by up to the logarithm of the largest number.
    precise = Fit(0, s**2, lambda z: (log_series(z) - mp.mpf(2) / 3) / z, lambda z: z**2 / 2 * form.max_exponent)
    yield "LOG_PRECISE", "2 atanh(s) = 2s + 2s³/3 + s⁵ P(s²)", precise
    log1p = Fit(0, 1, lambda t: (mp.log1p(t) - t) / t**2, lambda t: t**2 / mp.log1p(t))
    yield "LOG1P", "log(1 + t) = t + t² P(t), for t from 0 to 1", log1p
    yield "SIN", "sin(r) = r + r³ P(r²)", odd(mp.sin, angle)
    cosine = Fit(0, angle**2, lambda z: (mp.cos(z**0.5) - 1) / z, lambda z: z / mp.cos(z**0.5))
    yield "COS", "cos(r) = 1 + r² P(r²)", cosine
    yield "ASIN", "asin(x) = x + x³ P(x²)", odd(mp.asin, mp.mpf(0.5))
    yield "ATAN", "atan(x) = x + x³ P(x²)", odd(mp.atan, mp.mpf(1))
    yield "CBRT", "cbrt(m) = P(m), to three digits", Fit(1, 8, mp.cbrt, lambda m: 1 / mp.cbrt(m), goal=1e-3)
    near = Fit(0, 1, lambda z: mp.erf(z**0.5) / z**0.5 - 1, lambda z: z**0.5 / mp.erf(z**0.5))
    yield "ERF_NEAR", "erf(x) = x + x P(x²)", near
    far = Fit(0, form.erf_limit - 1, lambda x: mp.log(mp.erfc(x + 1)), lambda x: mp.erfc(x + 1) / mp.erf(x + 1))
    yield "ERF_FAR", "erf(x) = 1 - exp(P(x - 1))", far
    yield "GELU", "Φ(-a) = exp(-a²/2) / (2 + √(2π) a + t P(t - 1/2)), where t = a / (a + 4)", gelu(form)

    def mills(u: Real) -> Real:
        a = 4 / u - 4
        return mp.ncdf(-a) * mp.exp(a * a / 2) / u

    coarse = Fit(0.22, 1, mills, lambda u: 1 / mills(u), goal=2e-5)
    yield "COARSE_TAIL", "Φ(-a) = exp(-a²/2) u P(u), where u = 4 / (a + 4), to five digits", coarse
    arc = Fit(0, 1, lambda a: mp.acos(a) / mp.sqrt(1 - a), lambda _: 1, goal=4e-6)
    yield "COARSE_ACOS", "acos(a) = √(1 - a) P(a), to five digits", arc


def parts(value: Real, form: Format, count: int, spare_bits: int = 0) -> list[Real]:
    """Floats that add up to the value. The first leaves some of its low bits zero."""
    result = [form.round(value, spare_bits)]
    while len(result) < count:
        result.append(form.round(value - mp.fsum(result)))
    return result


def constants(form: Format) -> Iterator[tuple[str, str, list[Real]]]:
    spare = form.max_exponent.bit_length() + 1
    exact = "in two parts; the first times any exponent is exact"
    yield "LN_2", f"ln 2 {exact}", parts(mp.log(2), form, 2, spare)
    yield "LOG10_2", f"log₁₀ 2 {exact}", parts(mp.log10(2), form, 2, spare)
    yield "LN_2_PRECISE", "ln 2 in two parts", parts(mp.log(2), form, 2)
    yield "LOG2_E", "log₂ e in two parts", parts(1 / mp.log(2), form, 2)
    yield "LOG10_E", "log₁₀ e in two parts", parts(1 / mp.log(10), form, 2)
    yield "TWO_THIRDS", "2/3 in two parts", parts(mp.mpf(2) / 3, form, 2)
    yield "HALF_PI", "π/2 in three parts", parts(mp.pi / 2, form, 3)
    yield "GELU_SLOPE", "√(2π) - 2", parts(mp.sqrt(2 * mp.pi) - 2, form, 1)


def two_over_pi(form: Format) -> list[str]:
    """As many limbs as the largest number's window reaches."""
    count = (form.max_exponent - form.bits - 1) // form.limb_bits + form.window_limbs + 2
    with mp.workprec(form.limb_bits * count + 64):
        return [hex(int(mp.ldexp(2 / mp.pi, form.limb_bits * i)) % 2**form.limb_bits) for i in range(count)]


def rust_list(prefix: str, items: list[str]) -> str:
    return textwrap.fill(f"{prefix}&[{', '.join(items)}],", 120, initial_indent=" " * 4, subsequent_indent=" " * 8)


def main() -> None:
    tables: dict[tuple[str, str], list[str]] = {}
    for form in FORMATS:
        polynomials = [(name, f"P in {doc}", polynomial(fit, form)) for name, doc, fit in fits(form)]
        for name, doc, values in [*constants(form), *polynomials]:
            tables.setdefault((name, doc), []).append(rust_list(f"{form.field}: ", [form.literal(v) for v in values]))
    lines = ["//! Written by `tools/math_tables.py`: change that, and run it.", "#![allow(clippy::approx_constant)]"]
    lines += ["", "use super::float::{Limbs, Table};"]
    for (name, doc), fields in tables.items():
        lines += ["", f"/// {doc}.", f"pub const {name}: Table = Table {{", *fields, "};"]
    for form in FORMATS:
        lines += ["", "/// The bits of 2/π.", f"pub const TWO_OVER_PI_{form.field.upper()}: Limbs = Limbs {{"]
        lines += [f"    bits: {form.limb_bits},", f"    window: {form.window_limbs},"]
        lines += [rust_list("limbs: ", two_over_pi(form)), "};"]
    (Path(__file__).parent.parent / "src/math/tables.rs").write_text("\n".join(lines) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
