"""The warnings of a fit at known phases, in words."""

from urfeld.bias.model import ForwardModel
from urfeld.field.matching import Amplitude
from urfeld.field.posterior import Posterior
from urfeld.field.response import TOLERANCE, AmplitudeResponse

_EDGE_DENSITY = 0.01  # of the peak: 3 sigma for a Gaussian

PAPER_RECIPE = (
    "This is the recipe of Schmidt et al. (2019), which is biased: it overestimates sigma8 by 5-15 %. It filters "
    "the evolved field, so small-scale initial modes leak into its operators, and it stops at second order. "
    "That is why it is not the default. For a constraint, use the default model, which cuts the initial field."
)


def failures(result: Posterior, response: AmplitudeResponse) -> list[str]:
    """Why the numbers are no constraint. Empty for a converged fit."""
    found, curve, span = [], result.curve, response.span
    if curve is not None:
        for end, edge in ((0, span.low), (-1, span.high)):
            if curve.values[end] == edge and curve.density[end] > _EDGE_DENSITY * curve.density.max():
                found.append(
                    f"Not converged: the posterior of alpha reaches the edge of its prior at {edge:.3g}. Widen "
                    "parameters.alpha, check the redshifts, or use more tracers or a higher cutoff."
                )
    if not result.converged:
        found.append("Not converged: the variance has no stable maximum. Lower noise_order, or raise k_max.")
    if response.error > TOLERANCE:
        found.append(
            f"Not converged: the model's series in alpha has an error of {response.error:.1e}. Narrow "
            "parameters.alpha, or lower the cutoff."
        )
    return found


def cautions(
    model: ForwardModel, box: float, amplitude: Amplitude, validity: dict[str, float], residual_p: float
) -> list[str]:
    """What a user should know before quoting the numbers."""
    grids = model.grids(box)
    aliased = grids.particles.n < model.alias_free_size(box, 2) or grids.particles.n < 0.9 * model.default_particles(
        box
    )
    beating = grids.mesh.n % grids.particles.n or grids.mesh.n < model.default_mesh(box, grids.particles.n)
    checks = (
        (model.basis == "eulerian", PAPER_RECIPE),
        (
            model.basis == "lagrangian" and min(model.lpt_order, model.bias_order) < 3,
            "Below third order in LPT or in bias, alpha is biased: by 4 % at second order for halos at z = 0 with "
            "a cutoff of 0.14 h/Mpc.",
        ),
        (
            amplitude.is_rescaled,
            f"The initial field has {amplitude.measured:.3f} +- {amplitude.measured_sigma:.3f} times the amplitude "
            "of the cosmology. alpha is relative to the field as supplied; sigma8 uses its measured amplitude.",
        ),
        (
            not amplitude.shape_agrees,
            "The power of the initial field differs in shape from the cosmology's linear spectrum by over 5 %, so "
            "sigma8 is not simply proportional to alpha. Check the cosmology, and set initial.window if it has one.",
        ),
        (
            aliased or beating,
            f"The chosen grids ({grids.particles.n}^3 particles, {grids.mesh.n}^3 cells) let aliasing into the "
            f"likelihood. Use {model.default_particles(box)} or more particles a side, and a multiple for the mesh.",
        ),
        (
            validity["loop"] > 1,
            f"The cutoff is above the non-linear scale of {validity['k_nl']:.2f} h/Mpc, where perturbation theory "
            "does not converge. Lower it, and check that alpha stays.",
        ),
        (
            residual_p < 1e-4,
            f"The residual power does not follow the fitted variance (p = {residual_p:.1g}), so the errors may be "
            "off. Raise noise_order, set noise_template, or lower k_max.",
        ),
    )
    return [text for applies, text in checks if applies]
