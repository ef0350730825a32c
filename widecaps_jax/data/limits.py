"""Sizes past which input is refused, set well above what real data sets need."""

PIXELS_PER_IMAGE = 250_000_000
ARCHIVE_BYTES = 500 * 2**30
ARCHIVE_MEMBERS = 20_000_000
CLASSES = 50_000
