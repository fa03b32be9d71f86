import net


def setup(tokens):
    return lambda: net.generate(tokens)
