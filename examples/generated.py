"""Tune generated code: a polynomial by Horner's rule or Estrin's scheme, with a figure of our own as the objective."""

import sys

import numpy as np

import tuner

N = 1 << 18
rng = np.random.default_rng(0)
x, coefficients = rng.uniform(-1, 1, N).astype(np.float32), rng.uniform(-1, 1, 16).astype(np.float32)


def source(config):
    terms, lines = [f"{value:.9g}f" for value in coefficients], ["T x0 = x[get_global_id(0)];"]
    if config["SCHEME"] == "horner":
        terms = ["".join(f"{term} + x0 * (" for term in terms[:-1]) + terms[-1] + ")" * (len(terms) - 1)]
    while len(terms) > 1:  # Each round of Estrin's scheme pairs the terms, and squares x.
        power = f"x{len(lines) - 1}"
        terms = [f"({low} + {power} * {high})" for low, high in zip(terms[::2], terms[1::2], strict=True)]
        lines.append(f"T x{len(lines)} = {power} * {power};")
    body = "\n".join([*lines, f"y[get_global_id(0)] = {terms[0]};"])
    return f"typedef float{config['VEC']} T;\nkernel void polynomial(global T *y, const global T *x) {{\n{body}\n}}"


result = tuner.tune_kernel(
    source,
    "polynomial",
    [tuner.Out(x), x],
    expected=[np.polynomial.polynomial.polyval(x.astype(float), coefficients)],
    space={"SCHEME": ["horner", "estrin"], "VEC": [2, 4, 8, 16], "FAST": [False, True]},
    options=lambda config: "-cl-mad-enable" if config["FAST"] else "",
    constants={"N": N},
    global_size=["N // VEC"],
    metrics={"values_per_ns": lambda trial: trial["N"] / trial["median_ns"]},
    objective="values_per_ns",
    maximize=True,
    trials=int(sys.argv[1]) if sys.argv[1:] else 16,
)
print(result.trials[["SCHEME", "VEC", "FAST", "values_per_ns"]])
print(result)
