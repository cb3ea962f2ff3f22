"""The settings of the forward model, and the grids that follow from them."""

import functools
import math
from dataclasses import asdict, dataclass
from numbers import Integral
from typing import Any

import numpy as np

from urfeld.bias.basis import POTENTIAL, Operator, operator_basis
from urfeld.errors import InputError, require_choice, require_positive
from urfeld.mesh.grid import Grid, fft_friendly
from urfeld.mesh.modes import ModeSet

# Cells per wavelength at k_max that keep the window's nearest alias, (1 / (cells - 1))^support, near 1 %.
_CELLS_PER_WAVELENGTH = {"cic": 10.0, "tsc": 5.4, "pcs": 4.0}
_UNCUT_K = 0.4  # h/Mpc: the Nyquist frequency of 128^3 particles in 1000 Mpc/h
_MOST_LPT_ORDER = 8
_BY_BASIS: Any = None
_MOST_CELLS = 2**20
FREE_FIELD_CUTOFF = 0.1  # h/Mpc; the default where the initial field is sampled


@functools.lru_cache(maxsize=4)
def _factors(operators: tuple[Operator, ...], modes: ModeSet, axis: int | None) -> np.ndarray:
    mu2 = 0.0 if axis is None else modes.mu2(axis)
    return np.array([(-(modes.k**2)) ** operator.laplacians * mu2**operator.mu2 for operator in operators])


@dataclass(frozen=True)
class Grids:
    """`particles` holds the LPT solution, one particle a node; `mesh` receives them and the tracers."""

    particles: Grid
    mesh: Grid


@dataclass(frozen=True)
class ForwardModel:
    """How the initial field becomes a prediction for the tracers' modes up to `k_max` [h/Mpc].

    The prediction is sum_O b_O O (Schmidt et al. 2019, Eq. 2.3), and `cutoff` is in h/Mpc too.
    With `basis="lagrangian"` the initial field is cut at `cutoff`, and the operators are built from its
    distortion and move with the particles. With `basis="eulerian"` the uncut field moves, and the operators
    are built from the evolved density cut at `cutoff`. `k_max` defaults to `cutoff`, and `bias_order`
    to 3 (Lagrangian) or 2 (Eulerian). `particles` and `mesh` override the sizes of the grids. With
    `gravity="pm"` LPT only starts the particles, and so many particle-mesh `steps` move them on. With
    `gravity="linear"` nothing moves, and the density is the linear one. With a `line_of_sight`, "x", "y" or "z", the
    tracers are in redshift space. `primordial` also carries the potential of f_NL; fits and mocks set it themselves.
    """

    cutoff: float = 0.14
    k_max: float | None = None
    basis: str = "lagrangian"
    lpt_order: int = 3
    bias_order: int = _BY_BASIS
    derivative_order: int = 1
    filter: str = "sphere"
    window: str = "pcs"
    particles: int | None = None
    mesh: int | None = None
    gravity: str = "lpt"
    steps: int = 6
    line_of_sight: str | None = None
    primordial: bool = False

    def __post_init__(self) -> None:
        require_positive("the cutoff", self.cutoff)
        require_positive("k_max", self.cutoff if self.k_max is None else self.k_max)
        if self.k_limit > self.cutoff:
            raise InputError(
                f"k_max = {self.k_max:g} is above the cutoff {self.cutoff:g} h/Mpc, where the model has no "
                "linear modes. Lower k_max, or raise the cutoff."
            )
        require_choice("bias basis", self.basis, ("lagrangian", "eulerian"))
        require_choice("gravity", self.gravity, ("lpt", "pm", "linear"))
        require_choice("filter shape", self.filter, ("sphere", "cube"))
        require_choice("window", self.window, _CELLS_PER_WAVELENGTH)
        if self.line_of_sight is not None:
            require_choice("line of sight", self.line_of_sight, "xyz")
        if (self.line_of_sight or self.primordial) and (self.basis, self.gravity) != ("lagrangian", "lpt"):
            raise InputError("redshift space and f_NL need the Lagrangian basis and LPT. Use that model, the default.")
        if self.primordial and self.bias_order is not _BY_BASIS and self.bias_order > 3:
            raise InputError("the response to f_NL is known up to third order in the bias. Set bias_order = 3.")
        if self.bias_order is _BY_BASIS:
            object.__setattr__(self, "bias_order", 3 if self.basis == "lagrangian" else 2)
        most_bias = 4 if self.basis == "lagrangian" else 2
        for name, low, high in (
            ("lpt_order", 1, _MOST_LPT_ORDER),
            ("bias_order", 1, most_bias),
            ("derivative_order", 0, 2),
            ("steps", 1, 100),
        ):
            value = getattr(self, name)
            if not isinstance(value, Integral) or not low <= int(value) <= high:
                raise InputError(f"{name} is {value!r}; with the {self.basis} basis give {low} to {high}.")

    @classmethod
    def schmidt2019(cls, cutoff: float = 0.1, **changes: Any) -> ForwardModel:
        """The recipe of Schmidt et al. (2019), Sect. 7. It overestimates sigma8 by 5-15 %."""
        recipe: dict[str, Any] = {"basis": "eulerian", "lpt_order": 2, "bias_order": 2, "k_max": cutoff / 2}
        return cls(cutoff, **recipe | changes)

    @property
    def k_limit(self) -> float:
        """`k_max`, or the cutoff where that is not set."""
        return self.k_max or self.cutoff

    def settings(self) -> dict[str, Any]:
        """The fields by name, with k_max filled in."""
        unused = {"lpt": ("gravity", "steps"), "linear": ("steps",), "pm": ()}[self.gravity]
        unused += ("line_of_sight", "primordial")  # they follow from the tracers and the parameters
        return {name: value for name, value in asdict(self).items() if name not in unused} | {"k_max": self.k_limit}

    @property
    def k_moved(self) -> float:
        """The largest |k_i| of the initial modes that the Eulerian recipe moves; it is the same on any grid."""
        return max(_UNCUT_K, 2 * self.cutoff)

    @property
    def operators(self) -> tuple[Operator, ...]:
        return operator_basis(self.basis, self.bias_order, self.derivative_order, bool(self.line_of_sight))

    @property
    def axis(self) -> int | None:
        """Of the line of sight."""
        return "xyz".index(self.line_of_sight) if self.line_of_sight else None

    @property
    def fields(self) -> tuple[str, ...]:
        """The distinct fields behind the operators; the density comes first."""
        return tuple(dict.fromkeys(operator.field for operator in self.operators)) + (POTENTIAL,) * self.primordial

    def modes(self, box: float) -> ModeSet:
        return ModeSet(box, self.k_limit)

    def farthest(self, alpha: float) -> float:
        """The largest displacement along x, over that of the fiducial field in real space."""
        return alpha * (2.2 if self.line_of_sight == "x" else 1)

    def factors(self, modes: ModeSet) -> np.ndarray:
        """What multiplies the field of each operator: (operators, modes)."""
        return _factors(self.operators, modes, self.axis)

    def templates(self, fields: Any, modes: ModeSet) -> Any:
        """The operators' modes, (operators, modes), from those of `self.fields`, in NumPy or JAX."""
        rows = np.array([self.fields.index(operator.field) for operator in self.operators])
        return fields[rows, : modes.size] * self.factors(modes).astype(fields.real.dtype)

    def alias_free_size(self, box: float, order: float) -> int:
        """A product of `order` cut fields is free of aliasing below k_max for n > (order cutoff + k_max) / k_F."""
        cells = (order * self.cutoff + self.k_limit) * box / (2 * math.pi)
        if cells > _MOST_CELLS:
            raise InputError(
                f"a cutoff of {self.cutoff:g} in a box of {box:g} fits in no memory; give h/Mpc and Mpc/h."
            )
        return fft_friendly(cells)

    def default_particles(self, box: float) -> int:
        if self.basis == "eulerian":
            return self.alias_free_size(box, 2 * self.k_moved / self.cutoff)
        # A mesh force needs a lattice twice as fine as LPT does, or alpha comes out 1-2 % high.
        return self.alias_free_size(box, max(3, self.lpt_order, self.bias_order)) * (2 if self.gravity == "pm" else 1)

    def default_mesh(self, box: float, particles: int) -> int:
        """A multiple of `particles`: any other mesh beats against their lattice."""
        needed = _CELLS_PER_WAVELENGTH[self.window] * self.k_limit * box / (2 * math.pi)
        return particles * math.ceil(needed / particles)

    def grids(self, box: float) -> Grids:
        particles = Grid(box, self.default_particles(box) if self.particles is None else self.particles)
        mesh = Grid(box, self.default_mesh(box, particles.n) if self.mesh is None else self.mesh)
        least = 2 * ModeSet(box, self.cutoff).reach + 2
        if min(particles.n, mesh.n) < least:
            raise InputError(
                f"a grid of {min(particles.n, mesh.n)}^3 does not hold the modes up to the cutoff "
                f"{self.cutoff:g} h/Mpc. Use {least} or more, or leave the grids to follow the cutoff."
            )
        return Grids(particles, mesh)

    def memory(self, box: float) -> float:
        """About the most bytes that evaluating the model in float32 holds at once."""
        grids, channels = self.grids(box), 1 << (len(self.fields) - 1).bit_length()
        order = max(self.lpt_order, self.bias_order - 1)
        stepping = 24 * grids.particles.n**3 * (self.gravity == "pm")
        stepping += 9 * (self.lpt_order + 1) * grids.particles.n**3 * bool(self.line_of_sight)
        if self.basis == "eulerian":
            return 4.0 * ((14 * order - 8) * grids.particles.n**3 + 6 * grids.mesh.n**3 + stepping)
        return 4.0 * ((14 * order + 2 * channels) * grids.particles.n**3 + 4 * channels * grids.mesh.n**3 + stepping)
