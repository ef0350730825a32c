"""The config's keys, by section. `schema` joins them."""
