"""Which of a catalogue's columns hold the position, the mass and the rest."""

from urfeld.errors import InputError, require_choice
from urfeld.io.tables import Columns, Table, column_key, column_place

POSITION, VELOCITY = ("x", "y", "z"), ("vx", "vy", "vz")

_VECTORS = {"position": POSITION, "velocity": VELOCITY}
_OF_POSITIONS, _OF_VELOCITIES = (
    ("position", "positions", "pos", "coordinates", "xyz"),
    ("velocity", "velocities", "vel", "v"),
)
_HALO_MASSES = ("halomass", "mhalo", "mvir", "m200b", "m200m", "m200c", "m200")
_ALIASES = {
    **{
        axis: (axis, f"pos{axis}", f"{axis}pos", f"position{axis}", *(f"{vector}{index}" for vector in _OF_POSITIONS))
        for index, axis in enumerate("xyz")
    },
    "mass": ("mass", "masses", "m", *_HALO_MASSES),
    "log_mass": ("logmass", "log10mass", "log10m", "logm", "lgm"),
    **{
        f"v{axis}": (f"{axis}vel", *(f"{vector}{end}" for vector in _OF_VELOCITIES for end in (axis, index)))
        for index, axis in enumerate("xyz")
    },
    "parent": ("upid", "pid", "hosthalo"),
    "weight": (),  # only when it is asked for
}
USUAL_NAMES = (*_ALIASES["x"], "y", "z", *_ALIASES["mass"], *_ALIASES["log_mass"])


def require_roles(columns: Columns) -> None:
    for role in columns:
        require_choice("entry of `columns`", role, [*_ALIASES, *_VECTORS])


def _by_component(columns: Columns) -> dict[str, str | int]:
    flat = {}
    for role, column in columns.items():
        for i, component in enumerate(_VECTORS.get(role, ())):
            flat[component] = column + i if isinstance(column, int) else f"{column}:{i}"
    return flat | {role: column for role, column in columns.items() if role not in _VECTORS}


def _recognise(table: Table, role: str) -> int | None:
    keys = [column_key(name) for name in table.names]
    places = [i for i, key in enumerate(keys) if key in _ALIASES[role]]
    exact = [i for i in places if keys[i] == role]
    places = exact if len(exact) == 1 else places
    if len(places) > 1 and role in POSITION:
        found = ", ".join(table.names[i] for i in places)
        raise InputError(f"{role} could be any of {found}. Choose with `dataset` or `columns`.")
    if role == "parent":  # elsewhere "pid" may number the particles
        return places[0] if places and (keys[places[0]] != "pid" or set(keys) & set(_HALO_MASSES)) else None
    return places[0] if len(places) == 1 else None  # of several masses, none is guessed


def find_roles(table: Table, of_format: Columns, given: Columns) -> dict[str, int]:
    """The place of each role that the user names, else the format, else a usual name. x, y and z must be found."""
    if not table.names:
        raise InputError("it holds no table with rows. Check the file, and `dataset`.")
    columns = _by_component(
        {role: column for role, column in of_format.items() if role != "mass" or "log_mass" not in given}
    )
    places = {role: column_place(table, column) for role, column in (columns | _by_component(given)).items()}
    unnamed = {"x": 0, "y": 1, "z": 2} | ({"mass": 3} if len(table.names) == 4 and not given else {})
    for role in _ALIASES:
        if role in places or (role.endswith("mass") and places.keys() & {"mass", "log_mass"}):
            continue
        place = _recognise(table, role) if any(table.names) else unnamed.get(role)
        if place is not None and place < len(table.names):
            places[role] = place
        elif role in POSITION:
            found = ", ".join(filter(None, table.names)) or f"{len(table.names)} without names"
            raise InputError(
                f"no column holds {role}; it has {found}. Give a table of positions, or name them in `columns`."
            )
    if len({places[axis] for axis in POSITION}) < 3:
        raise InputError("two of x, y and z are read from one column. Give each its own in `columns`.")
    return places
