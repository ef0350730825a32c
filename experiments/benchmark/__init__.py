"""Speed and memory beside PyTorch, plain Flax and plain Pillow. See docs/speed.md."""
