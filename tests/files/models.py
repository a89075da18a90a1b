from graphfix.testing import model, weights


def plain():
    return model("y = Relu(x)", x=(1, 4))


def three_parts():
    """vim3 takes the convolution alone."""
    text = "a = Det(x); b = Conv(a, w); y = NonZero(b)"
    return model(text, x=(1, 2, 4, 4, 2, 2), w=weights(2, 2, 3, 3))
