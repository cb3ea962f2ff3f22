"""Which operators a bias expansion holds, and their names."""

from dataclasses import dataclass

Traces = tuple[tuple[int, ...], ...]

# The complete Lagrangian basis from second to fourth order. Each operator is a product of traces of the
# symmetrised distortions M_n: ((1,), (1, 2)) is tr M1 tr(M1 M2). sigma stands for tr M1 = -delta_linear.
LAGRANGIAN_TRACES: dict[str, Traces] = {
    "sigma2": ((1,), (1,)),
    "trM1M1": ((1, 1),),
    "sigma3": ((1,), (1,), (1,)),
    "sigma_trM1M1": ((1,), (1, 1)),
    "trM1M1M1": ((1, 1, 1),),
    "trM1M2": ((1, 2),),
    "sigma4": ((1,), (1,), (1,), (1,)),
    "sigma2_trM1M1": ((1,), (1,), (1, 1)),
    "sigma_trM1M1M1": ((1,), (1, 1, 1)),
    "trM1M1_trM1M1": ((1, 1), (1, 1)),
    "sigma_trM1M2": ((1,), (1, 2)),
    "trM1M1M2": ((1, 1, 2),),
    "trM1M3": ((1, 3),),
    "trM2M2": ((2, 2),),
}
DENSITY = "delta"
GRADIENT_SQUARED = "grad_sigma2"
STRETCH = "stretch"  # what the velocities alone make of a uniform density
POTENTIAL = "phi"
EULERIAN_COEFFICIENTS = {"half_delta2": "b2", "K2": "bK2"}


@dataclass(frozen=True)
class Operator:
    """The `laplacians`-th Laplacian of the field named `field`, which starts at `order` in the linear density.

    In redshift space it may be multiplied by mu^2 so many `mu2` times.
    """

    coefficient: str
    field: str
    order: int
    laplacians: int = 0
    mu2: int = 0


def operator_basis(basis: str, order: int, derivative_order: int, redshift_space: bool = False) -> tuple[Operator, ...]:
    """The operators of an expansion. The first is always the Eulerian density, with coefficient b1.

    `derivative_order` 1 adds its Laplacian. 2 adds its second Laplacian, the Laplacians of the second-order
    operators, and in the Lagrangian basis (grad sigma)^2. Redshift space adds the velocities' own term, whose b_v is 1
    by the equivalence principle, and with any derivatives the leading velocity bias, k^2 mu^2 and k^2 mu^4.
    """
    if basis == "eulerian":
        higher = [Operator(coefficient, field, 2) for field, coefficient in EULERIAN_COEFFICIENTS.items()]
    else:
        higher = [Operator(f"b_{name}", name, sum(map(sum, traces))) for name, traces in LAGRANGIAN_TRACES.items()]
    operators = [Operator("b1", DENSITY, 1), *(operator for operator in higher if operator.order <= order)]
    quadratic = [operator for operator in operators if operator.order == 2]
    if derivative_order >= 1:
        operators.append(Operator("c_lap", DENSITY, 1, 1))
    if derivative_order >= 2:
        operators.append(Operator("c_lap2", DENSITY, 1, 2))
        operators += [Operator(f"c_lap_{op.coefficient.removeprefix('b_')}", op.field, 2, 1) for op in quadratic]
        if quadratic and basis == "lagrangian":
            operators.append(Operator(f"c_{GRADIENT_SQUARED}", GRADIENT_SQUARED, 2))
    if redshift_space:
        operators.append(Operator("b_v", STRETCH, 1))
        operators += [Operator(f"c_mu{2 * power}", DENSITY, 1, 1, power) for power in (1, 2) if derivative_order]
    return tuple(operators)
