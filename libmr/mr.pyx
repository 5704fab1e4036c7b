# cython: cdivision=True
"""The interface of libmr 0.1.9 on our kernels. Its quirks stay in this file."""

import os
import struct
import warnings
from collections.abc import Iterator, MappingView, Set

import numpy as np

from . import _storage
from ._arrays import FLOAT64, as_array, as_count, as_number, as_reals, dense
from ._tails.failures import failure_cause
from .errors import FitWarning, NotFittedError
from .fitting import fit_high, fit_low
from .weibull import Weibull

cimport cython
cimport numpy as cnp
from cpython.float cimport PyFloat_AS_DOUBLE, PyFloat_Check
from libc.limits cimport INT_MAX
from libc.math cimport INFINITY, NAN, isfinite

from ._core cimport (
    CDF, FITTED, PDF, SF, array_of_floats, fit, fit_small, is_small_and_plain, quantile,
    score_array, score_value, tabulate_w_scores, tail_rule, weibull_function,
)

cnp.import_array()
tabulate_w_scores()

# Scale, shape, scale high and low, shape high and low, sign, alpha, fit type, tail size,
# translate amount, small score, scores to drop.
cdef object BINARY = struct.Struct("<6didiiidi")
cdef str TEXT = "%.21e %.21e  %.21e %.21e %.21e %.21e  %d %.21e %d %d %d %.21e %d\n"
cdef int LONGEST_TEXT = 1 << 16  # bytes; a model takes about 250
cdef tuple NO_BOUNDS = (0.0, 0.0, 0.0, 0.0)
cdef str NOT_FITTED = "this MR has no valid fit; call fit_high or fit_low, and check is_valid"
cdef object LARGEST_INT = INT_MAX  # boxed once, not for every new MR


cdef int whole(value, str name, int least) except -1:
    if type(value) is int and least <= value <= LARGEST_INT:
        return value
    return as_count(value, name, least, LARGEST_INT)


cdef double as_sign(value) except 0:
    if value != 1 and value != -1:
        raise ValueError(f"sign must be 1 or -1, not {value!r}")
    return 1 if value == 1 else -1


cdef double as_small_score(value) except? -1:
    return as_number(value, "small_score", -INFINITY, INFINITY, "()")


cdef inline double as_value(x) except? -1:
    return PyFloat_AS_DOUBLE(x) if PyFloat_Check(x) else converted_value(x)


cdef double converted_value(x) except? -1:
    if type(x) is int or isinstance(x, (np.floating, np.integer)):
        return x
    values = as_reals(x, "x")
    if values.size != 1:
        raise TypeError(f"x must be one number, not of shape {values.shape}; use the vector call")
    return values.item()


cdef cnp.ndarray as_vector(data, str name):
    """Any row or column of numbers."""
    if is_small_and_plain(data) and cnp.PyArray_NDIM(data) == 1:
        return data
    values = array_of_floats(data, True)
    if values is not None:
        return values
    if isinstance(data, (Iterator, MappingView, Set)):
        data = list(data)
    values = np.asarray(as_reals(data, name))
    if values.size != max((<object>values).shape, default=0):
        raise ValueError(f"{name} must be one row or column, not of shape {(<object>values).shape}")
    return values.reshape(-1)


cdef cnp.ndarray as_record(const fit *model):
    cdef cnp.ndarray record = np.empty(sizeof(fit) // sizeof(double))
    (<fit *>cnp.PyArray_DATA(record))[0] = model[0]
    return record


cdef as_weibull(fit model):
    return Weibull._from_records(as_record(&model))


@cython.freelist(8)
cdef class MR:
    """A Weibull tail with the interface of libmr 0.1.9. New code has ``libmr.fit_high``.

    ``alpha`` sets the level of ``get_confidence``: a percentage if 1 or more, else a
    probability. ``verbose`` prints each fit.

    >>> mr = libmr.MR()
    >>> mr.fit_high([0.1, 0.5, 0.6, 0.8, 1.3], 4)
    >>> mr.is_valid, round(mr.w_score(1.0), 3)
    (True, 0.715)
    """

    # Without the GIL, critical sections keep a reader from seeing half of a new fit.
    cdef fit model
    cdef bint valid
    cdef int size, drop, fit_type
    cdef double alpha
    cdef tuple bounds  # in stored order; None while they follow from the fit
    cdef public bint verbose

    def __cinit__(self):
        self.size, self.alpha, self.model.translate = 9, 5, 1
        self.clear()

    def __init__(self, scores_to_drop=0, fitting_size=9, verbose=False, alpha=5.0,
                 translate_amount=1):
        self.drop = whole(scores_to_drop, "scores_to_drop", 0)
        self.size = whole(fitting_size, "fitting_size", 0)
        usual = type(alpha) is float and 0 < <double>alpha < 100
        self.alpha = alpha if usual else as_number(alpha, "alpha", 0, 100, "()")
        self.model.translate = whole(translate_amount, "translate_amount", 1)
        self.verbose = verbose

    cdef void clear(self) noexcept:
        self.model = fit(0, 0, 0, 0, self.model.translate, 1, 0, NAN, NAN, FITTED, 0)
        self.valid, self.fit_type, self.bounds = False, 1, NO_BOUNDS

    cdef void settle(self) noexcept:
        # The stored forms have no room for the exact excess, and a model must score the
        # same after a trip through them.
        self.model.excess = self.model.scale - self.model.translate
        self.valid = True

    cdef inline bint can_score(self) noexcept:
        return self.valid and self.model.scale > 0

    cdef inline const fit *fitted(self) except NULL:
        if not self.can_score():
            raise NotFittedError(NOT_FITTED)
        return &self.model

    cdef fit_tail(self, cnp.ndarray values, str name, fit_size, double sign, int drop,
                  int fit_type):
        size = int(fit_size)
        if size <= 0:
            size = self.size
        if size > values.shape[0] - drop:
            raise ValueError(
                f"a tail of {size} and {drop} scores to drop need {size + drop} values, "
                f"but {name} has {values.shape[0]}")
        if self.model.translate == 0:  # only set_params and the loaders let it in
            raise ValueError("translate_amount is 0, and a fit needs at least 1")
        cdef fit result
        cdef tail_rule rule = tail_rule(size, drop, sign, self.model.translate)
        cdef cnp.ndarray record
        if is_small_and_plain(values) or rule.tailsize < 2:
            fit_small(values, 1, rule, &result)
        else:
            record = (fit_high if sign > 0 else fit_low)(
                values, size, translate=rule.translate, drop=rule.drop, errors="nan")._records
            result = (<fit *>cnp.PyArray_DATA(record))[0]

        with cython.critical_section(self):
            self.clear()
            self.size = rule.tailsize
            if result.status == FITTED:
                self.model, self.bounds, self.drop, self.fit_type = result, None, drop, fit_type
                self.settle()
        if result.status != FITTED:
            cause = failure_cause(as_record(&result), values)
            warnings.warn(f"cannot fit {name}, so is_valid is False: {cause}", FitWarning)
        elif self.verbose:
            print(f"libmr: fitted {as_weibull(result)!r}")

    def fit_high(self, inputData, fit_size=0):
        """Fits the ``fit_size`` largest of n values; 0 means ``tailsize``.

        Data that cannot be fitted gives a ``FitWarning`` and leaves ``is_valid`` False.

        >>> mr = libmr.MR()
        >>> mr.fit_high(np.arange(100), 20)
        >>> mr.small_score
        80.0
        """
        self.fit_tail(as_vector(inputData, "inputData"), "inputData", fit_size, 1, self.drop, 1)

    def fit_low(self, inputData, fit_size=0):
        """``fit_high`` on the smallest values.

        >>> mr = libmr.MR()
        >>> mr.fit_low(np.arange(100), 20)
        >>> mr.sign, mr.small_score
        (-1, -19.0)
        """
        self.fit_tail(as_vector(inputData, "inputData"), "inputData", fit_size, -1, self.drop, 1)

    def fit_svm(self, svm_data, inputDataSize, label_of_interest, label_has_positive_score,
                fit_type, fit_size):
        """Fits a classifier's decision scores, as the OpenMax authors' copy of libMR does.

        W-scores then rise towards the label of interest. As in that copy, no scores are dropped.

        Parameters
        ----------
        svm_data : mapping with "scores" and "labels", each of shape (n,)
        inputDataSize : int
            How many of them to read.
        label_of_interest : label
        label_has_positive_score : bool
            Whether that label has the high scores.
        fit_type : {1, 2, 3, 4}
            1 and 2 fit the other labels' scores, on the side that faces the label of interest.
            3 and 4 fit its own scores on the opposite side, and score 1 minus the CDF.
        fit_size : int
            The size of the tail; 0 means ``tailsize``.

        Examples
        --------
        >>> scores = np.linspace(-2, 2, 100)
        >>> mr = libmr.MR()
        >>> mr.fit_svm({"scores": scores, "labels": np.sign(scores)}, 100, 1, True, 1, 10)
        >>> round(mr.w_score(-2), 3), round(mr.w_score(2), 3)
        (0.0, 1.0)
        """
        fit_type = as_count(fit_type, "fit_type", 1, 4)
        scores = as_vector(svm_data["scores"], "scores")
        labels = np.ravel(as_array(svm_data["labels"], "labels"))
        if len(labels) != len(scores):
            raise ValueError(f"svm_data has {len(labels)} labels for {len(scores)} scores")
        count = as_count(inputDataSize, "inputDataSize", 0, len(scores))
        if count and isinstance(labels[0], str) != isinstance(label_of_interest, str):
            raise ValueError(
                f"label_of_interest is {label_of_interest!r}, but the labels are {labels.dtype}")
        own = labels[:count] == label_of_interest
        cdef bint fits_own = fit_type > 2
        self.fit_tail(
            scores[:count][own == fits_own],
            "the label of interest" if fits_own else "the rest of the labels",
            fit_size, -1 if fits_own == bool(label_has_positive_score) else 1, 0, fit_type)

    cdef inline weibull_function direction(self) noexcept:
        return SF if self.fit_type > 2 else CDF

    cdef score_vector(self, bint density, invec):
        cdef fit copy  # another thread may refit while this one converts or scores
        cdef weibull_function function
        with cython.critical_section(self):
            copy, function = self.model, PDF if density else self.direction()
            can_score = self.can_score()
        if not can_score:
            # Clients of 0.1.9 score before a fit and after a failed one, and rely on the zeros.
            zeros = np.zeros(as_reals(invec, "invec").shape or 1)
            warnings.warn(f"every score is 0, because {NOT_FITTED}", FitWarning)
            return zeros
        if not (is_small_and_plain(invec) and cnp.PyArray_TYPE(invec) == cnp.NPY_DOUBLE
                and cnp.PyArray_NDIM(invec) > 0):
            invec = np.atleast_1d(np.asarray(as_reals(invec, "invec"), FLOAT64))
            if not is_small_and_plain(invec):
                return dense(as_weibull(copy)._score_blocks(function, invec, None), FLOAT64)
        cdef cnp.ndarray x = invec
        scores = cnp.PyArray_EMPTY(x.ndim, x.shape, cnp.NPY_DOUBLE, 0)
        score_array(function, &copy, 1, 1, NULL, x, scores)
        return scores

    @cython.binding(False)  # CPython has a shortcut for plain method descriptors
    @cython.critical_section
    def w_score(self, x):
        """The W-score of one number.

        >>> mr = libmr.MR()
        >>> mr.fit_high(np.arange(100), 20)
        >>> round(mr.w_score(95), 3)
        0.827
        """
        return score_value(self.direction(), self.fitted(), as_value(x))

    @cython.binding(False)
    @cython.critical_section
    def cdf(self, x):
        """Another name for ``w_score``.

        >>> mr = libmr.MR()
        >>> mr.fit_high(np.arange(100), 20)
        >>> mr.cdf(0)
        0.0
        """
        return score_value(self.direction(), self.fitted(), as_value(x))

    @cython.critical_section
    def pdf(self, x):
        """The density at one number.

        >>> mr = libmr.MR()
        >>> mr.fit_high(np.arange(100), 20)
        >>> mr.pdf(1e9)
        0.0
        """
        return score_value(PDF, self.fitted(), as_value(x))

    def w_score_vector(self, invec):
        """The W-scores of (n,) values, as a new float64 array.

        A model that is not valid gives zeros and a ``FitWarning``.

        >>> mr = libmr.MR()
        >>> mr.fit_high(np.arange(100), 20)
        >>> mr.w_score_vector([0, 1000]).tolist()
        [0.0, 1.0]
        """
        return self.score_vector(False, invec)

    def pdf_vector(self, invec):
        """The densities at (n,) values, as a new float64 array.

        >>> mr = libmr.MR()
        >>> mr.fit_high(np.arange(100), 20)
        >>> mr.pdf_vector([0, 1000]).tolist()
        [0.0, 0.0]
        """
        return self.score_vector(True, invec)

    @cython.critical_section
    def inv(self, p):
        """The number whose CDF is ``p``.

        >>> mr = libmr.MR()
        >>> mr.fit_high(np.arange(100), 20)
        >>> mr.inv(1)
        inf
        """
        return quantile(self.fitted(), as_value(p))

    @cython.critical_section
    def predict_match(self, x, threshold=0.9999999):
        """Whether ``x`` lies strictly beyond ``inv(threshold)`` in the direction of ``sign``.

        >>> mr = libmr.MR()
        >>> mr.fit_high(np.arange(100), 20)
        >>> mr.predict_match(1000), mr.predict_match(90)
        (True, False)
        """
        cdef double limit = quantile(self.fitted(), as_value(threshold))
        return self.model.sign * as_value(x) > self.model.sign * limit

    @cython.critical_section
    def get_params(self):
        """``(scale, shape, sign, translate_amount, small_score)``.

        >>> mr = libmr.MR()
        >>> mr.fit_high(np.arange(100), 20)
        >>> mr.get_params()[2:]
        (1, 1, 80.0)
        """
        return (
            self.model.scale, self.model.shape, <int>self.model.sign, <int>self.model.translate,
            self.model.small_score)

    @cython.critical_section
    def set_params(self, scale, shape, sign, translate_amount, small_score):
        """Sets what ``get_params`` returns, and makes the model valid.

        >>> first = libmr.MR()
        >>> first.fit_high(np.arange(100), 20)
        >>> mr = libmr.MR()
        >>> mr.set_params(*first.get_params())
        >>> mr.w_score(95) == first.w_score(95)
        True
        """
        self.model = fit(
            as_number(shape, "shape", 1e-305, 1e305), as_number(scale, "scale", 1e-305, 1e305), 0,
            as_small_score(small_score), whole(translate_amount, "translate_amount", 0),
            as_sign(sign), 0, NAN, NAN, FITTED, 0)
        self.bounds = NO_BOUNDS
        self.settle()

    cdef tuple stored_bounds(self):
        if self.bounds is not None:
            return self.bounds
        risk = self.alpha / 100 if self.alpha >= 1 else self.alpha
        bounds = as_weibull(self.model).confidence_interval(min(1 - risk, 1 - 2.0 ** -53))
        return bounds.scale_high, bounds.scale_low, bounds.shape_high, bounds.shape_low

    @cython.critical_section
    def get_confidence(self):
        """``(scale low, scale high, shape low, shape high)`` at the level set by ``alpha``.

        >>> mr = libmr.MR()
        >>> mr.fit_high(np.arange(100), 20)
        >>> low, high = mr.get_confidence()[:2]
        >>> low < mr.get_params()[0] < high
        True
        """
        self.fitted()
        bounds = self.stored_bounds()
        if bounds[0] == 0:
            raise ValueError("a model from set_params has no data to give bounds from")
        # With an alpha under 1, 0.1.9 stores each pair the other way round.
        return (*sorted(bounds[:2]), *sorted(bounds[2:]))

    @cython.critical_section
    def to_weibull(self):
        """The same distribution as a ``libmr.Weibull``.

        A model of fit type 3 or 4 scores what the result calls ``sf``.

        >>> mr = libmr.MR()
        >>> mr.fit_high(np.arange(100), 20)
        >>> mr.to_weibull().w_score(95.0) == mr.w_score(95.0)
        True
        """
        return as_weibull(self.fitted()[0])

    @property
    def is_valid(self):
        """Whether the model can score."""
        return self.valid

    def set_valid(self):
        """Undoes ``set_invalid``.

        >>> mr = libmr.MR()
        >>> mr.fit_high(np.arange(100), 20)
        >>> mr.set_valid()
        True
        """
        self.settle()
        return True

    def set_invalid(self):
        """Marks the model invalid, and keeps its parameters.

        >>> libmr.MR().set_invalid()
        False
        """
        self.valid = False
        return False

    @cython.critical_section
    def reset(self):
        """Forgets the fit, and keeps ``tailsize`` and ``translate_amount``.

        >>> mr = libmr.MR()
        >>> mr.fit_high(np.arange(100), 20)
        >>> mr.reset()
        >>> mr.is_valid
        False
        """
        self.drop = 0
        self.clear()

    @property
    def tailsize(self):
        """The number of values fitted. Setting it makes the model invalid."""
        return self.size

    @tailsize.setter
    def tailsize(self, value):
        self.size = whole(value, "tailsize", 0)
        self.valid = False

    @property
    def translate_amount(self):
        """The shift of the tail's least value. Setting it makes the model invalid."""
        return <int>self.model.translate

    @translate_amount.setter
    def translate_amount(self, value):
        self.model.translate = whole(value, "translate_amount", 1)
        self.valid = False

    @property
    def sign(self):
        """1 after ``fit_high`` and -1 after ``fit_low``."""
        return <int>self.model.sign

    @sign.setter
    def sign(self, value):
        self.model.sign = as_sign(value)

    @property
    def small_score(self):
        """The least of ``sign * x`` in the tail."""
        return self.model.small_score

    @small_score.setter
    def small_score(self, value):
        self.model.small_score = as_small_score(value)

    @cython.critical_section
    cdef tuple fields(self):
        # Neither form has a flag for validity. Zeros say it, as they do for an unfitted 0.1.9.
        settings = (
            <int>self.model.sign, self.alpha, self.fit_type, self.size, <int>self.model.translate,
            self.model.small_score, self.drop)
        if not self.valid:
            return (0.0, 0.0, *NO_BOUNDS, *settings)
        # The bounds come last, because another thread may refit while they are computed.
        estimates = (self.model.scale, self.model.shape)
        return (*estimates, *self.stored_bounds(), *settings)

    def as_binary(self):
        """The 84 bytes that ``load_from_binary`` reads.

        >>> mr = libmr.MR()
        >>> mr.fit_high(np.arange(100), 20)
        >>> len(mr.as_binary())
        84
        """
        return bytearray(BINARY.pack(*self.fields()))

    def __str__(self):
        return TEXT % self.fields() if self.valid else ""

    def __repr__(self):
        return f"<MR object: {str(self)!r}>"

    def __reduce__(self):
        return load_from_binary, (self.as_binary(),)

    def save(self, path):
        """Writes the model to exactly ``path``, for ``libmr.load``.

        >>> mr = libmr.MR()
        >>> mr.fit_high(np.arange(100), 20)
        >>> mr.save("mr.npz")
        >>> str(libmr.load("mr.npz")) == str(mr)
        True
        """
        self.fitted()
        binary = np.frombuffer(self.as_binary(), np.uint8)
        _storage.write(path, _storage.stamped("MR", {"binary": binary}))

    def mr_save(self, filename):
        """Writes the text form, ``str(self)``, to a file.

        >>> mr = libmr.MR()
        >>> mr.fit_high(np.arange(100), 20)
        >>> mr.mr_save("mr.txt")
        """
        text = str(self).encode()
        _storage.write_atomically(os.fspath(filename), lambda file: file.write(text))

    def mr_load(self, filename):
        """Becomes the model that ``mr_save`` wrote. After an error it is unchanged.

        >>> first, mr = libmr.MR(), libmr.MR()
        >>> first.fit_high(np.arange(100), 20)
        >>> first.mr_save("mr.txt")
        >>> mr.mr_load("mr.txt")
        >>> mr.small_score
        80.0
        """
        with open(os.fspath(filename), "rb") as file:
            text = file.read(LONGEST_TEXT + 1)
        if len(text) > LONGEST_TEXT:
            raise ValueError(f"{os.fsdecode(filename)!r} is too long to be a stored MR model")
        cdef MR other = load_from_string(text)
        with cython.critical_section(self):
            self.model, self.valid, self.bounds = other.model, other.valid, other.bounds
            self.size, self.drop, self.fit_type = other.size, other.drop, other.fit_type
            self.alpha = other.alpha

    @staticmethod
    def _restore(stored):
        return load_from_binary(stored.take("binary", "u", (BINARY.size,)))


cdef MR from_fields(fields):
    scale, shape, *bounds, sign, alpha, fit_type, size, translate, small_score, drop = fields
    cdef MR mr = MR.__new__(MR)
    try:
        if scale == 0 and shape == 0:
            mr.sign, mr.small_score = sign, small_score
            mr.model.translate = whole(translate, "translate_amount", 0)
        else:
            mr.set_params(scale, shape, sign, translate, small_score)
        # 0.1.9 takes any alpha, so its files may hold any.
        if not isfinite(alpha):
            raise ValueError(f"alpha must be finite, not {alpha}")
        mr.fit_type = as_count(fit_type, "the fit type", 0, 4)
        mr.size, mr.drop = whole(size, "tailsize", 0), whole(drop, "scores_to_drop", 0)
    except ValueError as error:
        raise ValueError(f"this is not a stored MR model: {error}") from None
    mr.alpha, mr.bounds = alpha, tuple(bounds)
    return mr


def load_from_binary(input):
    """The ``MR`` held in the 84 bytes of ``as_binary``.

    >>> mr = libmr.MR()
    >>> mr.fit_high(np.arange(100), 20)
    >>> libmr.load_from_binary(mr.as_binary()).small_score
    80.0
    """
    data = bytes(memoryview(input))
    if len(data) != BINARY.size:
        raise ValueError(f"a stored MR model has {BINARY.size} bytes, but this has {len(data)}")
    return from_fields(BINARY.unpack(data))


def load_from_string(input):
    """The ``MR`` that ``str`` wrote. Empty text gives an invalid model.

    >>> mr = libmr.MR()
    >>> mr.fit_high(np.arange(100), 20)
    >>> libmr.load_from_string(str(mr)).small_score
    80.0
    """
    if not isinstance(input, (str, bytes, bytearray)):
        raise TypeError(f"input must be text, not {type(input).__name__}")
    text = input if isinstance(input, str) else input.decode(errors="replace")
    words = text.lstrip("\ufeff").split()
    if not words:
        return MR()
    if len(words) != 13:
        raise ValueError(f"a stored MR model has 13 numbers, but this text has {len(words)} words")
    return from_fields([float(word) for word in words])


# Pickles name it as 0.1.9 does, so that each version reads the other's.
load_from_binary.__module__ = "libmr"
