"""What libmr raises and warns."""


class FitError(ValueError):
    """Data that cannot be fitted.

    >>> libmr.fit_high([1.0, 1.0, 1.0], 3)
    Traceback (most recent call last):
    libmr.errors.FitError: cannot fit distances: all 3 values of the tail are equal...
    """


class NotFittedError(ValueError, AttributeError):
    """A model used before its fit. As in scikit-learn, ``hasattr`` takes it for a no.

    >>> libmr.MR().w_score(1.0)
    Traceback (most recent call last):
    libmr.errors.NotFittedError: this MR has no valid fit...
    """


class FitWarning(RuntimeWarning):
    """A fit that failed or fell back without raising, or input that looks mistaken.

    >>> import warnings
    >>> with warnings.catch_warnings(record=True, action="always") as caught:
    ...     libmr.MR().fit_high([1.0, 1.0], 2)
    >>> caught[0].category.__name__
    'FitWarning'
    """


class InputTypeError(TypeError, ValueError):
    """Values of the wrong kind. NumPy and scikit-learn users expect either base class."""
