"""From a config to a trained model in a run folder."""

__all__: list[str] = []
