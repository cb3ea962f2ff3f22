"""Pulls of alpha and b1 over self-consistent mocks, seeds 0, 1, ...: python validation/pulls.py [MOCKS]

Exits with 1 if a mean is not 0, or a width not 1, within three standard errors.
"""

import sys

import numpy as np

import urfeld

count = int(sys.argv[1]) if len(sys.argv) > 1 else 400
cosmology, options = urfeld.Cosmology.preset("schmidt2019"), urfeld.FitOptions(bootstrap=0)
CASES = {
    "gaussian": {
        "box": 500.0, "redshift": 0.5, "nbar": 1e-3,
        "bias": {"b1": 2.0, "b_sigma2": 0.2, "b_trM1M1": -0.4, "b_sigma3": 0.2, "b_trM1M2": -1.0, "c_lap": 2.0},
    },
    # A weak signal, since a Poisson mean must not be negative.
    "poisson": {"box": 500.0, "redshift": 1.0, "nbar": 1e-3, "bias": {"b1": 1.0, "b_sigma2": 0.2}},
}  # fmt: skip
passed = []
for noise, case in CASES.items():
    truths, pulls = {"alpha": 1.0, "b1": case["bias"]["b1"]}, []
    for seed in range(count):
        mock = urfeld.biased_mock(cosmology, noise=noise, seed=seed, **case)
        fit = urfeld.fit_field(mock.tracers, mock.initial, cosmology, redshift=case["redshift"], options=options)
        pulls.append(
            [(fit.parameters[name].mean - truth) / fit.parameters[name].sigma for name, truth in truths.items()]
        )
    for name, values in zip(truths, np.transpose(pulls), strict=True):
        mean, width, error = values.mean(), values.std(ddof=1), count**-0.5
        passed.append(abs(mean) < 3 * error and abs(width - 1) < 3 * error / 2**0.5)
        print(
            f"{count} {noise} mocks, {name:5}: mean {mean:+.3f} +- {error:.3f}, width {width:.3f} +- "
            f"{error / 2**0.5:.3f}  {'ok' if passed[-1] else 'FAILED'}",
            flush=True,
        )
sys.exit(0 if all(passed) else 1)
