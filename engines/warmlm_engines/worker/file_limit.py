"""The number of files that a worker may have open."""

import resource


def keep_file_limit() -> None:
    """From now on it can only rise.

    Importing mlx-lm sets 2,048 with a hard limit of 4,096. That could not be undone, and it fails
    the import where the hard limit is lower.
    """
    set_limit = resource.setrlimit

    def only_raise(kind: int, limits: tuple[int, int]) -> None:
        if kind == resource.RLIMIT_NOFILE:
            soft, hard = resource.getrlimit(kind)
            limits = (max(soft, min(limits[0], hard)), hard)
        set_limit(kind, limits)

    resource.setrlimit = only_raise
