"""The packaged configs. Load one with `widecaps_jax.load_config(name)`."""
