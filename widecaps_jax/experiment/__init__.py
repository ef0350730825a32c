"""From a config to a finished run: resolved once into objects, trained, scored and stored."""
