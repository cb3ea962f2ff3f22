"""The warnings of a fit at known phases, in words."""

from urfeld.bias.model import ForwardModel
from urfeld.field.amplitude import Amplitude
from urfeld.field.diagnostics import ResidualPower
from urfeld.field.posterior import Posterior
from urfeld.field.response import TOLERANCE, AmplitudeResponse
from urfeld.inference.estimate import Estimate
from urfeld.measure.catalogue import Catalogue

_EDGE_DENSITY = 0.01  # of the peak: 3 sigma for a Gaussian

PAPER_RECIPE = (
    "This is the recipe of Schmidt et al. (2019), whose sigma8 is biased by 5-15 %. It filters the evolved field, "
    "so small-scale initial modes leak into its operators, and it stops at second order. That is why it is not "
    "the default. For a constraint, use the default model, which cuts the initial field."
)


def failures(result: Posterior, response: AmplitudeResponse, spectra: ResidualPower, noise_order: int) -> list[str]:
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
    if noise_order == 4 and spectra.p_value < 1e-10 and (excess := (spectra.residual / spectra.fitted).max()) > 2:
        found.append(
            f"Not converged: the residual has up to {excess:.1f} times the fitted variance, so the model does not "
            "describe these tracers. Check the box size and that the catalogue is complete, or lower k_max."
        )
    return found


def cautions(
    model: ForwardModel,
    box: float,
    alpha: Estimate,
    amplitude: Amplitude,
    validity: dict[str, float],
    residual_p: float,
) -> list[str]:
    """What a user should know before quoting the numbers."""
    grids = model.grids(box)
    aliased = grids.particles.n < model.alias_free_size(box, 2) or grids.particles.n < 0.9 * model.default_particles(
        box
    )
    beating = grids.mesh.n % grids.particles.n or grids.mesh.n < model.default_mesh(box, grids.particles.n)
    ratio = alpha.mean * amplitude.adopted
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
            "of the cosmology. alpha is relative to the field as supplied; sigma8 uses its measured amplitude. "
            "Unless it was rescaled on purpose, check initial.redshift, the box size and the cosmology.",
        ),
        (
            alpha.sigma > 0 and abs(ratio - 1) > max(0.15, 5 * alpha.sigma * amplitude.adopted),
            f"sigma8 is {ratio:.2f} times that of the initial field, far beyond its error. The data fix only sigma8 "
            "times the growth factor, so check that tracers.redshift is the redshift of this catalogue.",
        ),
        (
            amplitude.tilted,
            "The power of the initial field differs in shape from the cosmology's linear spectrum, so sigma8 "
            "rests on its largest scales. Set initial.window if it has one; check the box size and the cosmology.",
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
            "off. Use noise_order = 4 or noise_template, or lower k_max.",
        ),
    )
    return [text for applies, text in checks if applies]


def survey_cautions(rate: Estimate | None, points: Catalogue | None) -> list[str]:
    found = []
    if rate and rate.sigma and rate.mean < min(0.15, 3 * rate.sigma):
        found.append(
            "f is consistent with 0, as for real-space positions. To shift them by their velocities, set "
            "tracers.redshift_space = true."
        )
    if points and points.outside_mask:
        found.append(f"{points.name} has {points.outside_mask:,} points where the mask is 0. They are left out.")
    return found
