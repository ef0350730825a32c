"""STAR-Caps at the paper's {32,8,16,16,10}, trained on shifted digits and tested on warped ones."""

VARIANTS = {"shifted_mnist:starcaps_full": {"config": "shifted_mnist:starcaps_full"}}
TAKE = ("affine",)
MEASURES = ("test_accuracy", "affine_accuracy")
