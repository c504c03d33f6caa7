"""Lines of the kernel log for a stand-in node."""


def stamped(*lines):
    """Return a log in which the lines are a minute apart. The lines in a tuple all get the same time."""
    groups = [line if isinstance(line, tuple) else (line,) for line in lines]
    return "".join(f"[{1000 + 60 * at:12.6f}] {line}\n" for at, group in enumerate(groups) for line in group)
