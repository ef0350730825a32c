"""Does bfloat16 train as well as float32? The whole quickstart, on paired seeds.

A processor without `avx512_bf16` does the arithmetic of one that has it under
CXX="c++ -DWIDECAPS_PAIRS".
"""

CONFIG = "quickstart"
OVER = {"train.dtype": ["float32", "bfloat16"], "seed": list(range(40))}
BASELINE = "float32"
MEASURES = ("test_accuracy",)
