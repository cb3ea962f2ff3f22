"""Grids split over simulated devices and over two processes: python validation/devices.py SHARED [PART ...]"""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from checks import run_parts

import urfeld

ROUNDING = 2e-5  # of the largest value: float32's 1e-7 through sums of 10^5 terms and a dozen transforms
GRID = urfeld.Grid(1000.0, 96)
_COSTS = ("memory", "gathered", "exchanges", "halos", "ring")
_PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
EAGER = "import urfeld.app.cli, urfeld.app.mock_stages as s; s.CHECKPOINT_SECONDS = 0; urfeld.app.cli.main()"
BRIEF = f"""import urfeld
def briefly(*args, **named):  # importing the sampler starts JAX, so it must wait until the processes have joined
    from urfeld.field.free import history, warmup
    warmup.STAGES, warmup._CLIMBS, history.ROUND = ((1, 1), (0, 1)), 3, 4
    from urfeld.app.sample_run import run_sample
    return run_sample(*args, **named)
urfeld.run_sample = briefly
{EAGER}"""
MOCK = 'cosmology.preset = "schmidt2019"\nmock.box = 200.0\ngravity = { particles = 64, steps = 30 }'
TRACERS = """cosmology.preset = "schmidt2019"
mock = { box = 300.0, redshifts = [1.0] }
tracers = { bias.b1 = 1.2, nbar = 1e-3, cutoff = 0.1 }"""
SMALL = ["--set=model={cutoff=0.1, lpt_order=1, bias_order=1, derivative_order=0}", "--set=sampler={chains=2, ess=40}"]


def _functions():
    """Each takes its argument to a number and a field."""
    import jax.numpy as jnp

    from urfeld.field.free.density import Data, JointPosterior
    from urfeld.mesh.slabs import spread

    cosmology = urfeld.Cosmology.preset("schmidt2019")
    power = urfeld.linear_power(cosmology, 1.0)
    linear, stepping = spread(urfeld.gaussian_field(power, GRID)), urfeld.Stepping(2)

    def with_loss(density):
        def function(field):
            delta = density(field)
            return (delta**2).mean(), delta

        return function

    def likelihood(basis, bias_order):
        model = urfeld.ForwardModel(0.07, basis=basis, particles=GRID.n, mesh=GRID.n, bias_order=bias_order)
        parameters = urfeld.SampleOptions(noise="gaussian").parameters(model)
        posterior, rng = JointPosterior(GRID.box, parameters), np.random.default_rng(0)
        amplitude = np.sqrt(power(posterior.initial.k) / GRID.box**3)
        data = Data(np.complex64(2e-3 * rng.normal(size=posterior.observed.size)), amplitude, 1e3)
        values = dict.fromkeys((each.coefficient for each in model.operators), 0.5) | {"alpha": 1.0, "P_noise": 1e3}

        def function(modes):
            return posterior.log_density(values, modes, data), posterior.fields(values, modes, data)[1]

        return function, jnp.float32(rng.normal(size=(2, posterior.initial.size)))

    particle_mesh = with_loss(lambda field: urfeld.pm_density(field, GRID, cosmology, stepping=stepping))
    return {
        "2LPT with PCS": (with_loss(lambda field: urfeld.lpt_density(field, GRID, window="pcs")), linear),
        "particle mesh": (particle_mesh, linear),
        "particle mesh in float64": (particle_mesh, linear.astype(float)),
        "Lagrangian likelihood": likelihood("lagrangian", 3),
        "Eulerian likelihood": likelihood("eulerian", 2),
    }


def _sizes(shapes, types="a-z"):
    """The bytes of each of XLA's `shapes` whose type has one of these initials."""
    found = re.findall(rf"[{types}](\d+)(\[[\d,]*\])", shapes)
    return [int(bits) // 8 * int(np.prod(json.loads(shape))) for bits, shape in found]


def _collectives(program, kind, types="a-z"):
    """The bytes that each such operation of a compiled program leaves on a device."""
    return [sum(_sizes(result, types)) for result in re.findall(rf"= (.+?) {kind}(?:-start)?\(", program)]


def _copied(program):
    """The bytes of each argument of which every one of several devices has all."""
    sizes = _sizes(re.search(r"ENTRY .*?\((.*)\) ->", program.as_text())[1])
    layouts = zip(sizes, program.runtime_executable().get_parameter_shardings(), strict=True)
    return [size for size, layout in layouts if not layout.tile_assignment_dimensions]


def _memory(program):
    used = program.memory_analysis()
    return used.temp_size_in_bytes + used.argument_size_in_bytes + used.output_size_in_bytes


def _gradients():
    import jax

    from urfeld.mesh.hosts import whole

    found = {}
    with urfeld.sharded(halo=40.0), jax.enable_x64():
        for name, (function, argument) in _functions().items():
            number, field = (jax.jit(lambda x, part=part, both=function: both(x)[part]) for part in (0, 1))
            program = jax.jit(jax.value_and_grad(number)).lower(argument).compile()
            (value, gradient), field, text = program(argument), field(argument), program.as_text()
            found |= {f"{name}/{key}": whole(x) for key, x in zip("vfg", (value, field, gradient), strict=True)}
            nudged = whole(program(argument * (1 + np.finfo(argument.dtype).eps))[1])
            found[f"{name}/jitter"] = abs(nudged - found[f"{name}/g"]).max() / abs(nudged).max()
            found[f"{name}/memory"] = _memory(program)
            found[f"{name}/gathered"] = max(_collectives(text, "all-gather"), default=0)
            found[f"{name}/exchanges"] = [len(sizes := _collectives(text, "all-to-all")), sum(sizes)]
            found[f"{name}/halos"] = sum(_collectives(text, "collective-permute", "f"))
            found[f"{name}/ring"] = jax.device_count() * sum(_collectives(text, "collective-permute", "cs"))
    return found


def _transition():
    """Of the default model and noise, in a random frame. No number of devices divides the modes."""
    import jax

    from urfeld.field.free import moves
    from urfeld.field.free.density import Data, JointPosterior
    from urfeld.field.free.frame import Point
    from urfeld.field.free.peak import first_frame
    from urfeld.mesh.resident import on_host

    model = urfeld.ForwardModel(0.096, 0.087, particles=48, mesh=48)
    parameters, rng = urfeld.SampleOptions().parameters(model), np.random.default_rng(0)
    posterior, count = JointPosterior(GRID.box, parameters), len(parameters.free)
    size, tracers = posterior.initial.size, np.complex64(1e-3 * rng.normal(size=posterior.observed.size))
    target = moves.Target(posterior, Data(tracers, np.full(size, 1e-3), 1e3), "adjusted")
    frame = first_frame(target, dict.fromkeys(parameters.names, 0.1) | {"alpha": 1.0, "b1": 2.0, "P_noise": 1e3})
    scales = {"shift": 1e-4, "background": 0.1}
    frame = frame._replace(**{k: np.float32(rng.normal(0, x, getattr(frame, k).shape)) for k, x in scales.items()})
    point = Point(frame.whitening.centre + 0.01, rng.normal(size=(2, size)))
    chain = moves.Chain(point, frame, moves.Curvature(np.eye(count), np.ones(count), np.array(0.1)), 0.02, 0)
    with urfeld.sharded(halo=40.0), jax.enable_x64():
        fixed, start = moves.departure(target, chain, rng)
        arguments = fixed, start, (1, chain.step, chain.step)
        program = moves._transition.lower(posterior, target.kernel, *arguments).compile()
        (start, (end, tally, _)), text = on_host((start, program(*arguments))), program.as_text()
    copied = _copied(program) if jax.device_count() > 1 else []
    return {
        "density": start.logdensity,
        "gradient": start.logdensity_grad,
        "move": end.position,
        "acceptance": tally.acceptance,
        "memory": _memory(program),
        "state": program.memory_analysis().argument_size_in_bytes - sum(copied),
        "copied": sum(copied),
        "gathered": max(_collectives(text, "all-gather") + _collectives(text, "all-reduce"), default=0),
        "constant": max(_collectives(text, "constant") + copied),
        "modes": size,
    }


def _work(name, path, *connection):
    if connection:
        urfeld.connect(connection[0], 2, int(connection[1]))
    from urfeld.mesh.hosts import is_lead

    found = globals()[name]()
    if is_lead():
        np.savez(path, **found)


def _start(words, devices=1, **options):
    flags = {"XLA_FLAGS": f"--xla_force_host_platform_device_count={devices}", "JAX_PLATFORMS": "cpu"}
    return subprocess.Popen([sys.executable, *map(str, words)], env=os.environ | flags, text=True, **options)


def _free_address():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"127.0.0.1:{server.getsockname()[1]}"


def _on_each_layout(function):
    """What `function` finds on one device, and by label on several."""
    with tempfile.TemporaryDirectory() as folder:
        found = {}
        for label, devices in (("1", 1), ("2", 2), ("4", 4), ("8", 8), ("2 processes of 1", 0)):
            work, address = [__file__, "--work", function.__name__, path := f"{folder}/{devices}.npz"], _free_address()
            started = [_start(work, devices)] if devices else [_start([*work, address, rank]) for rank in (0, 1)]
            assert [process.wait() for process in started] == [0] * len(started)
            found[label] = dict(np.load(path))
    return found.pop("1"), found


def values(shared):
    """The derivative of CIC jumps at a cell's edge, so the particle-mesh gradient is compared with its own jitter.

    That is its change on one device when the last digit of the field changes. Its force works in place on one CPU
    device, so the fall of the memory is counted from two.
    """
    one, found = _on_each_layout(_gradients)
    for name in dict.fromkeys(key.partition("/")[0] for key in one):
        jitter, memory = (one[f"{name}/{key}"] for key in ("jitter", "memory"))
        most = 1e-11 if "float64" in name else 1e-2 if "mesh" in name else ROUNDING  # or the comparison would be void
        yield f"{name} on 1: {memory / 1e6:.0f} MB; the gradient's jitter is {jitter:.0e}", jitter < most
        for label, split in found.items():
            errors = [abs(split[key] - one[key]).max() / abs(one[key]).max() for key in (f"{name}/{x}" for x in "vfg")]
            used, gathered, (count, moved), halos, ring = (split[f"{name}/{key}"] for key in _COSTS)
            text = f"{name} on {label}: value, field and gradient differ by {', '.join(f'{x:.0e}' for x in errors)}; "
            text += f"{used / 1e6:.0f} MB; largest all-gather {gathered} B; "
            text += f"{count} all-to-alls of {moved / 1e6:.1f} MB, halos {halos / 1e6:.1f} MB, "
            text += f"modes {ring / 1e6:.2f} MB"
            limit = 1e-11 if "float64" in name else ROUNDING
            is_equal = max(errors[:2]) < limit and errors[2] < max(limit, 3 * jitter)
            share = used / min(memory, found["2"][f"{name}/memory"]) * int(label.split()[0]) / 2
            yield text, is_equal and gathered < GRID.n**3 and share < 1.3


def sampler(shared):
    """One transition of a chain. Nothing that is gathered, summed or copied to every device may be a whole vector.

    JAX passes a program's constants as arguments, so those that are copied are counted apart from those that are split.
    """
    one, found = _on_each_layout(_transition)
    text = f"{one['modes']} modes on 1: {one['memory'] / 1e6:.1f} MB, of which {one['state'] / 1e6:.2f} are arguments"
    yield text, abs(one["move"]).max() > 0
    for label, split in found.items():
        errors = [abs(split[key] - one[key]).max() / abs(one[key]).max() for key in ("density", "gradient", "move")]
        text = f"on {label}: density, gradient and move differ by {', '.join(f'{x:.0e}' for x in errors)}; "
        text += f"{split['memory'] / 1e6:.1f} MB, of which {split['state'] / 1e6:.2f} are split arguments "
        text += f"and {split['copied'] / 1e6:.2f} copied ones; "
        text += f"largest all-gather or sum {split['gathered']} B, and constant or copy {split['constant']} B"
        devices, two = int(label.split()[0]), found["2"]
        falls = split["memory"] * devices < 1.5 * one["memory"] and split["state"] * devices < 1.05 * 2 * two["state"]
        yield text, max(errors) < ROUNDING and falls and max(split["gathered"], split["constant"]) < 4 * one["modes"]


def _two(*words, program=EAGER):
    where = ["--distributed", "--coordinator", _free_address(), "--processes", 2, "--rank"]
    return [_start(["-c", program, *words, *where, rank], **_PIPES) for rank in (0, 1)]


def _on_two(*words):
    """Whether both succeeded, and only the first one spoke."""
    outputs = [(process.communicate(), process.returncode) for process in _two(*words)]
    print(*(error for (_, error), status in outputs if status), sep="", end="")
    return [(status, "Results" in out) for (out, _), status in outputs] == [(0, True), (0, False)]


def _alone(*words):
    return _start(["-m", "urfeld", *words], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL).wait() == 0


def commands(shared):
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch)
        (out / "mock.toml").write_text(TRACERS)
        yield "a biased mock on two processes", _on_two("mock", out / "mock.toml", "--out", out / "mock")
        sample = ["sample", out / "mock/sample_z1.toml", *SMALL]
        cases = {"field": (["field", shared / "cases/field_cola.toml"], 1e-3), "sample": (sample, 1e-3)}
        cases["sample, one grid"] = ([*sample, "--set=sampler.spread='grid'"], 0.3)
        for name, (words, limit) in cases.items():
            ran = _alone(*words, "--out", out / name / "1") and _on_two(*words, "--out", out / name / "2")
            one, two = (urfeld.read_result(out / name / count) for count in "12")
            alpha = one["parameters"]["alpha"]
            shift = abs(two["parameters"]["alpha"]["mean"] - alpha["mean"]) / alpha["sigma"]
            text = f"{name} on {two['diagnostics']['devices']} devices: alpha moves by {shift:.0e} sigma"
            yield text, ran and shift < limit and two["diagnostics"]["devices"] == 2


def resumed(shared):
    """Two processes with one grid stop after a round. From their checkpoint, one and two each make another.

    The warm-up and the rounds are cut short, so that rounding errors have no time to grow.
    """
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch)
        (out / "mock.toml").write_text(TRACERS)
        urfeld.run_mock(out / "mock.toml", out / "mock")

        def run(processes, folder, gradients):
            """Too short to converge, so its result says whether it ran."""
            sampler = f"--set=sampler={{chains=2, spread='grid', processes=1, max_gradients={gradients}}}"
            words = ["sample", out / "mock/sample_z1.toml", SMALL[0], sampler, "--out", folder, "--resume"]
            for process in _two(*words, program=BRIEF) if processes == 2 else [_start(["-c", BRIEF, *words], **_PIPES)]:
                errors = process.communicate()[1]
                assert process.returncode in (0, 1) and "Traceback" not in errors, errors
            return urfeld.read_result(folder)["diagnostics"]

        first = run(2, out / "2", 1)
        sizes = [path.stat().st_size for path in sorted(out.glob("2/checkpoint-000003*"))]
        text = f"two processes write parts of {sizes[0]:,} and {sizes[1]:,} B, and {sizes[2]:,} B beside them"
        yield text, first["hosts"] == 2 and 0.9 < sizes[0] / sizes[1] < 1.1 and sizes[2] < sizes[0]
        shutil.copytree(out / "2", out / "1")
        one, two = (run(count, out / str(count), first["gradients"] + 1) for count in (1, 2))
        alphas = [np.loadtxt(out / count / "chain_1.txt")[:, 2] for count in "12"]
        fields = [urfeld.read_mesh(out / count / "fields.h5", dataset="initial").values for count in "12"]
        errors = [abs(a - b).max() / a.std() for a, b in (alphas, fields)]
        text = f"resumed on one, alpha and the mean field differ by {errors[0]:.0e} and {errors[1]:.0e} of their rms"
        yield text, max(errors) < 0.01 and one["transitions"] == two["transitions"] == 2 * first["transitions"]


def killed(shared):
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch)
        (out / "mock.toml").write_text(MOCK)
        (out / "tracers.toml").write_text(TRACERS)
        urfeld.run_mock(out / "mock.toml", out / "whole")
        urfeld.run_mock(out / "tracers.toml", out / "tracers")
        mock, sample = ["mock", out / "mock.toml"], ["sample", out / "tracers/sample_z1.toml", *SMALL]
        cases = [(mock, 1, _alone), (mock, 0, _on_two), (sample, 1, _alone)]
        for number, (words, victim, resume) in enumerate(cases):
            folder = out / str(number)
            processes = _two(*words, "--out", folder)
            while not any(folder.glob("checkpoint.h5" if words is mock else "checkpoint-??????.npz")):
                assert processes[0].poll() is None, processes[0].communicate()
                time.sleep(0.02)
            processes[victim].send_signal(signal.SIGKILL)
            start, other = time.monotonic(), processes[1 - victim]
            message, took = other.communicate()[1].strip().splitlines()[-1], time.monotonic() - start
            text = f"{words[0]} without process {victim} ends in {took:.1f} s with {other.returncode}: {message}"
            yield text, took < 60 and other.returncode and not (folder / "result.json").exists()
            goes_on = resume(*words, "--out", folder, "--resume")
            text = f"it resumes on {'one' if resume is _alone else 'two'}"
            if words is mock:
                found, expected = (urfeld.read_mesh(each / "matter_z0.h5").values for each in (folder, out / "whole"))
                error = abs(found - expected).max() / expected.max()
                text, goes_on = f"{text}, and the density differs by {error:.0e}", goes_on and error < 1e-3
            yield text, goes_on and not any("afresh" in each for each in urfeld.read_result(folder)["warnings"])


if __name__ == "__main__":
    parts = [values, sampler, commands, resumed, killed]
    sys.exit(_work(*sys.argv[2:]) if sys.argv[1] == "--work" else run_parts(parts, *sys.argv[1:]))
