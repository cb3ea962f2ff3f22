"""Relations among the Eulerian biases, and conversions between bases.

Galileon basis (Pezzotta et al. 2024, Eq. 20):  b1 d + b2 d^2 / 2 + bG2 G2 + bGamma3 Gamma3
Tidal basis (Schmidt et al. 2019, Eq. A.1):     b1 d + b2 d^2 / 2 + bK2 K^2 + btd O_td, with K^2 = G2 + 2 d^2 / 3
Lagrangian basis (Pezzotta et al., Eq. 39):     1 + b1L d + b2L d^2 + bs2L s^2 + bGamma3L Gamma3, at formation
"""

from collections.abc import Callable, Mapping
from typing import Any

from urfeld.errors import InputError, require_choice

Biases = Mapping[str, Any]
DELTA_C = 1.686

# In the order in which they can be applied: a tie reads only biases that are not tied after it.
TIES: dict[str, dict[str, Callable[[Biases], Any]]] = {
    "bG2": {
        "coevolution": lambda b: -2 / 7 * (b["b1"] - 1),  # Eq. 35
        "excursion-set": lambda b: 0.524 - 0.547 * b["b1"] + 0.046 * b["b1"] ** 2,  # Eq. 37
    },
    "b2": {
        # The fit to halos of Lazeyras et al. (2016), which is in the tidal basis.
        "halo": lambda b: 0.412 - 2.143 * b["b1"] + 0.929 * b["b1"] ** 2 + 0.008 * b["b1"] ** 3 + 4 / 3 * b["bG2"],
    },
    "bGamma3": {"coevolution": lambda b: -(b["b1"] - 1) / 6 - 2.5 * b["bG2"]},  # Eq. 36
    "b_phi": {"universality": lambda b: 2 * DELTA_C * (b["b1"] - 1)},
}

BASES = {
    "galileon": ("b1", "b2", "bG2", "bGamma3"),
    "tidal": ("b1", "b2", "bK2", "btd"),
    "lagrangian": ("b1L", "b2L", "bs2L", "bGamma3L"),
}


def require_tie(name: str, tie: str) -> None:
    if name not in TIES:
        raise InputError(f"{name} = '{tie}', but only {', '.join(TIES)} can be tied. Give a number or a prior.")
    require_choice(f"relation for {name}", tie, TIES[name])


def with_ties(values: Biases) -> dict[str, Any]:
    """`values`, with each name of a relation replaced by what it gives."""
    resolved = dict(values)
    for name, relations in TIES.items():
        if isinstance(tie := values.get(name), str):
            resolved[name] = relations[tie](resolved)
    return resolved


def convert_bias(biases: Biases, source: str, target: str) -> dict[str, Any]:
    """The same tracer in another of the bases "galileon", "tidal" and "lagrangian". A bias left out is 0.

    They are Eq. 20 of Pezzotta et al. (2024), Eq. A.1 of Schmidt et al. (2019), and Eq. 39 of the first, with the names
    (b1, b2, bG2, bGamma3), (b1, b2, bK2, btd) and (b1L, b2L, bs2L, bGamma3L).
    """
    for basis in (source, target):
        require_choice("bias basis", basis, BASES)
    for name in biases:
        require_choice(f"bias of the {source} basis", name, BASES[source])
    b1, b2, tidal, cubic = (biases.get(name, 0.0) for name in BASES[source])
    if source == "lagrangian":
        tidal = tidal - 2 / 7 * b1
        b1, b2, cubic = 1 + b1, 2 * b2 + 8 / 21 * b1, cubic - b1 / 6 - 2.5 * tidal
    b2 = b2 + 4 / 3 * tidal * ((target == "galileon") - (source == "galileon"))
    if target == "lagrangian":
        b1 = b1 - 1
        b2, tidal, cubic = b2 / 2 - 4 / 21 * b1, tidal + 2 / 7 * b1, cubic + b1 / 6 + 2.5 * tidal
    return dict(zip(BASES[target], (b1, b2, tidal, cubic), strict=True))
