"""Takes samples of sides in fresh processes, interleaved. It names no kind of benchmark and sees no budget."""
