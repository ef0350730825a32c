"""What each command prints and writes. Each module has `run`, which takes the command's flags."""

__all__: list[str] = []
