"""What stepc raises, and what it warns with."""


class Error(Exception):
    """The base of all errors. By itself: too little memory, a file or the C compiler failed."""


class UnsupportedError(Error):
    """The step is valid in PyTorch, but stepc cannot compile it."""


class MissingGradientError(Error):
    """The loss does not reach some trainable parameters."""


class ShapeError(Error, ValueError):
    """Sizes or ranks do not fit the model or the loss."""


class InputError(Error, ValueError):
    """A wrong argument, element type, label or index."""


class NumericError(Error, ArithmeticError):
    """The loss, or a norm for clipping, is not finite. In f16: at every loss scale."""


class CompileWarning(UserWarning):
    """The step works, but it differs from eager PyTorch on the side, or compiles often."""
