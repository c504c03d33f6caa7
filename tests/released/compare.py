"""What a later release has taken away or changed. Each function yields a line for each loss."""

import re


def _same(released, now):
    """In Python True equals 1; in JSON it does not."""
    return released == now and isinstance(released, bool) == isinstance(now, bool)


def changed(released, now, path=""):
    """Dicts may gain keys, and nothing else may differ."""
    if isinstance(released, dict) and isinstance(now, dict):
        for key, value in released.items():
            yield from changed(value, now[key], f"{path}/{key}") if key in now else [f"{path}/{key} is gone"]
    elif isinstance(released, list) and isinstance(now, list):
        if len(released) != len(now):
            yield f"{path} had {len(released)} entries and has {len(now)}"
        for place, pair in enumerate(zip(released, now)):
            yield from changed(*pair, f"{path}/{place}")
    elif not _same(released, now):
        yield f"{path} was {released!r} and is {now!r}"


def _with_sorted_labels(samples):
    def sort(series):
        name, brace, labels = series.partition("{")
        return name + "{" + ",".join(sorted(re.findall(r'\w+="(?:[^"\\]|\\.)*"', labels))) + "}" if brace else name

    return {sort(series): value for series, value in samples.items()}


def changed_report(released, now):
    """Columns may be added on the right. The order of a series' labels means nothing to Prometheus."""
    released, now = (each | {"metrics.prom": _with_sorted_labels(each["metrics.prom"])} for each in (released, now))
    widths = {name: len(rows[0]) for name, rows in released.items() if name.endswith(".csv") and name in now}
    yield from changed(released, now | {name: [row[:width] for row in now[name]] for name, width in widths.items()})


def lost_names(released, now, path=""):
    """A list is a set of names that may grow, unless it is a default or the CSV's columns."""
    key = path.rpartition("/")[2]
    if key == "csv_columns":
        yield from changed(released, now[: len(released)], path)
    elif key != "default" and isinstance(released, dict) and isinstance(now, dict):
        for name, value in released.items():
            yield from lost_names(value, now[name], f"{path}/{name}") if name in now else [f"{path}/{name} is gone"]
    elif key != "default" and isinstance(released, list) and isinstance(now, list):
        yield from (f"{path}/{name} is gone" for name in released if name not in now)
    elif not _same(released, now):
        yield f"{path} was {released!r} and is {now!r}"
