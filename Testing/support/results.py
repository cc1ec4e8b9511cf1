"""Reading and comparing results."""


def compute_dice(first, second):
    return 2 * (first & second).sum() / (first.sum() + second.sum())


def get_volumes_ml(result):
    return {name: entry["volume_ml"] for name, entry in result.measurements["structures"].items()}


def get_flags(result):
    """Return the result's flags as a set of (code, structure)."""
    return {(flag["code"], flag["structure"]) for flag in result.measurements["flags"]}


def read_directory_contents(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}
