"""The choice among the forms of a linear system. Times are estimates in nanoseconds."""

from enum import Enum, auto

import numpy as np

from skadmm.linalg.csr import LANE_COUNT
from skadmm.linalg.design import Columns
from skadmm.linalg.design.products import MAX_FEW_VECTORS
from skadmm.linalg.design.sparse import SparseColumns
from skadmm.linalg.memory import fits_in_working_memory

_TIME_PER_FACTOR_FLOP, _TIME_PER_GRAM_FLOP, _TIME_PER_READ = 1 / 35, 1 / 50, 0.2
_INTERPRETER_TIME = 6e4  # for each product of an interpreted solver
_COUPLING_TIME = 50  # for each sample and output
_PRODUCT_COUNTS = {True: 30, False: 90}  # by `is_loose`, when well conditioned
_ALWAYS_DIRECT = 2e6
_SMALL = 150  # variables, up to which a general system is dense whatever its structure
_WOODBURY_RANK = 0.4  # of the size; from here on, a dense factor is the cheaper
_SPARSE_GRAM_TIME = 200  # for each row and column, while a Gram matrix is likely to be sparse
_MIN_SAMPLE_SIZE = 50  # columns, from whose correlations those of the others are predicted
_MAX_VARIANCE = 0.8  # of the eigenvalues, beyond which the least may be zero
_LINEARIZED_COUNTS = 12, 50  # iterations: a constant, and a factor on that variance
_MAX_FLOPS = 1e10  # of one factorisation


class Form(Enum):
    """How a Hessian is held and solved."""

    DIRECT = auto()  # the Gram matrix, with a Cholesky factor
    WOODBURY = auto()  # the columns, with a factor of the order of the samples
    ITERATIVE = auto()  # the columns, by conjugate gradients
    ITERATIVE_GRAM = auto()  # the Gram matrix, by conjugate gradients
    INVERSE = auto()  # a float32 inverse, for many alphas or outputs at once
    LINEARIZED = auto()  # likewise, by one product with the columns in each x-step
    LINEARIZED_GRAM = auto()  # or with a float32 Gram matrix
    SPARSE = auto()  # a sparse factor
    QR = auto()  # a QR factor of the columns

    @property
    def is_iterative(self) -> bool:
        """Whether the form has no factor."""
        return self in _ITERATIVE_FORMS

    @property
    def is_stacked(self) -> bool:
        """Whether the form solves for many alphas at once."""
        return self is Form.INVERSE or self in _LINEARIZED_FORMS


_ITERATIVE_FORMS = Form.ITERATIVE, Form.ITERATIVE_GRAM
_LINEARIZED_FORMS = Form.LINEARIZED, Form.LINEARIZED_GRAM


def choose_row_form(
    columns: Columns, size: int, dense_row_count: int, is_coupled: bool, has_no_hessian: bool
) -> Form:
    """Return the form of ``H + DᵀWD``, for `size` variables and a general ``D``."""
    height = 0 if has_no_hessian else columns.shape[0]
    if size <= _SMALL:
        return Form.DIRECT
    if has_no_hessian:
        is_wide = 0 < 2 * dense_row_count < _WOODBURY_RANK * size
        return Form.DIRECT if not is_wide and fits_in_working_memory(3 * size**2) else Form.WOODBURY
    is_sparse = isinstance(columns, SparseColumns)
    if is_sparse and not is_coupled and columns.gram_time < _SPARSE_GRAM_TIME * (height + size):
        return Form.SPARSE
    rank = height + dense_row_count
    is_tall = is_coupled or rank >= _WOODBURY_RANK * size
    flops = size**3 / 3 if is_tall else rank**2 * size
    is_affordable = flops <= _MAX_FLOPS or not (is_sparse or is_coupled)
    if not (is_affordable and fits_in_working_memory(3 * size * (size if is_tall else rank))):
        return Form.ITERATIVE
    return Form.DIRECT if is_tall else Form.WOODBURY


def can_afford_qr(columns: Columns, row_count: int, size: int) -> bool:
    """Tell whether QR factors of `columns`, and of `row_count` rows on `size` variables, are."""
    flops = size**2 * max(row_count + 2 * size, columns.shape[0] / 30)
    return flops <= 3 * _MAX_FLOPS and fits_in_working_memory(3 * size * (row_count + 2 * size))


def prefers_root(height: int, size: int) -> bool:
    """Tell whether an inverse should be of the order of the samples, by Woodbury's identity."""
    return size > 1.3 * height


def _estimate_linearized_times(
    columns: Columns, size: int, vector_count: int, variance: float, gram_time: float
) -> dict[Form, float]:
    """Return the linearised forms that suit a `variance` of the eigenvalues, with their times."""
    count = _LINEARIZED_COUNTS[0] + _LINEARIZED_COUNTS[1] * variance + 8  # with the checks
    times, vector_time = {}, _INTERPRETER_TIME + 12 * vector_count * size
    if isinstance(columns, SparseColumns):
        times[Form.LINEARIZED] = 2.5 * -(-vector_count // LANE_COUNT) * columns.product_time
    elif vector_count <= MAX_FEW_VECTORS:
        times[Form.LINEARIZED] = (0.2 + 0.6 * vector_count) * columns.product_time
    times = {form: count * (vector_time + time) for form, time in times.items()}
    if gram_time < np.inf and (isinstance(columns, SparseColumns) or variance < _MAX_VARIANCE / 2):
        product_time = size**2 * (_TIME_PER_READ + 1.3 * vector_count * _TIME_PER_GRAM_FLOP)
        times[Form.LINEARIZED_GRAM] = gram_time + count * (vector_time + product_time)
    return times


class FormChooser:
    """Pick the cheapest form for each working set of a fit.

    The cost of conjugate gradients depends on the conditioning, which is unknown at first. So they
    are abandoned once they have cost as much as a factor would have.

    Attributes
    ----------
    allows_float32 : bool
        A solver that stalls clears it.
    excluded_forms : set of Form
        Those that are not allowed or have converged too slowly, unless no other is possible.
    """

    iterative_rho = 0.3  # a larger rho than the residuals suggest makes each x-step easier

    def __init__(self, allows_float32: bool, allows_stacking: bool = False):
        self.allows_float32 = allows_float32
        self.excluded_forms = set() if allows_stacking else {Form.INVERSE, *_LINEARIZED_FORMS}
        self._observed_count, self._budget, self._squared_correlation = 0, np.inf, np.inf

    def exclude(self, form: Form) -> None:
        """Avoid `form`, and the other one of its method."""
        pairs = _ITERATIVE_FORMS, _LINEARIZED_FORMS
        self.excluded_forms.update([form], *(pair for pair in pairs if form in pair))

    def observe_gram(self, gram: np.ndarray) -> None:
        """Note the mean squared correlation of the columns.

        Times their number, it is the variance of the eigenvalues. For independent columns, those
        lie within ``(1 ± √variance)²``, by the Marchenko-Pastur law.
        """
        if (size := len(gram)) >= _MIN_SAMPLE_SIZE:
            diagonal = gram.diagonal()
            self._squared_correlation = (np.vdot(gram, gram) - diagonal @ diagonal) / size**2

    def observe_stacked(self, form: Form, size: int, count: int, is_solved: bool) -> None:
        """Note that a stacked `form` took `count` iterations on `size` columns."""
        if not is_solved:
            self.exclude(form)
        elif form is not Form.INVERSE:
            variance = max((count - _LINEARIZED_COUNTS[0]) / _LINEARIZED_COUNTS[1], 0.3)
            self._squared_correlation = variance / size

    def observe_iterative(self, product_count: int) -> None:
        """Note how many products an iterative solve took."""
        is_abandoned = self.is_over_budget(product_count)
        self._observed_count = 4 * product_count if is_abandoned else product_count

    def is_over_budget(self, product_count: int) -> bool:
        """Tell whether the last form chosen has cost more than a factor."""
        return product_count > self._budget

    def prefers_float32(self, columns: Columns, correction_count: int) -> bool:
        """Tell whether a float32 Gram matrix saves more than the passes that correct its error."""
        overhead = 3e5 + (2 + 14 * correction_count) * columns.product_time
        return self.allows_float32 and columns.gram_time > overhead

    def choose(
        self,
        columns: Columns,
        size: int,
        output_count: int,
        *,
        known_count: int,
        alpha_count: int,
        is_loose: bool,
        is_coupled: bool,
        has_groups: bool,
        has_ridge: bool,
    ) -> Form:
        """Return the form for a matrix of order `size`, of which `known_count` rows are at hand."""
        height, batch = columns.shape[0], 1 if is_coupled else output_count
        gram_time = columns.gram_time * (1 - (known_count / size) ** 2)
        if is_coupled:
            gram_time = height * size * (2 * size * _TIME_PER_GRAM_FLOP + 5)
        gram_time += 3 * size**2
        read_time = size**2 * (_TIME_PER_READ + 2 * batch * _TIME_PER_GRAM_FLOP)
        factor_time = size**3 / 3 * _TIME_PER_FACTOR_FLOP + 2 * size**2
        # The active-set polish updates its factor along a path; a ridge or groups need new ones.
        repeat_count = 1 + alpha_count / (3 if has_ridge else 8)
        repeat_count = 2.5 * alpha_count if has_groups else repeat_count
        solve_time = (2 * factor_time + (15 if is_loose else 30) * read_time) * repeat_count
        if gram_time + solve_time < _ALWAYS_DIRECT:
            return Form.DIRECT

        times = {}
        if fits_in_working_memory(4 * size**2):
            times[Form.DIRECT] = gram_time + solve_time
        if (
            not is_coupled
            and size > height
            and fits_in_working_memory(3 * height * (height + size))
        ):
            time_per_entry = _TIME_PER_READ + 2 * batch * _TIME_PER_GRAM_FLOP
            iteration_time = 2 * _INTERPRETER_TIME + height * (size + height) * time_per_entry
            factor_time = height * size * (height * _TIME_PER_GRAM_FLOP + 2)
            factor_time += height**3 * _TIME_PER_FACTOR_FLOP
            # Near interpolation, a lasso needs the active-set steps of the direct form.
            iteration_count = 12 if is_loose else 60 if has_groups or has_ridge else 250
            solve_time = iteration_count * iteration_time * alpha_count
            times[Form.WOODBURY] = solve_time + factor_time * (
                0.6 if has_groups else 4 * alpha_count
            )
        is_wide, vector_count = prefers_root(height, size), alpha_count * batch
        is_allowed = self.allows_float32 and Form.INVERSE not in self.excluded_forms
        is_allowed &= vector_count > 1 or (is_wide and not columns.is_small)
        if times and has_groups and is_allowed:
            order, entry_count = (
                (height, height * (2 * size + height)) if is_wide else (size, size**2)
            )
            setup_time = height**2 * size * _TIME_PER_GRAM_FLOP / 2 if is_wide else gram_time
            iteration_time = (_INTERPRETER_TIME + entry_count * _TIME_PER_READ) / 2
            iteration_time += vector_count * (entry_count * _TIME_PER_GRAM_FLOP + 8 * size)
            times[Form.INVERSE] = (
                setup_time + order**3 * _TIME_PER_FACTOR_FLOP + 30 * iteration_time
            )
        direct_time = min(times.values(), default=np.inf)

        product_time = columns.product_time * (1 + (output_count - 1) / 4)
        if is_coupled:
            product_time = 3 * product_time + _COUPLING_TIME * height * output_count
        product_times = {Form.ITERATIVE: _INTERPRETER_TIME + product_time}
        if Form.DIRECT in times:
            product_times[Form.ITERATIVE_GRAM] = _INTERPRETER_TIME + read_time
        ratio = min(size / height, 3)  # with no curvature from groups, it sets the conditioning
        count = _PRODUCT_COUNTS[is_loose] * (
            1 + ratio + (0 if has_groups or has_ridge else ratio**3)
        )
        if (variance := self._squared_correlation * size) < _MAX_VARIANCE:
            count = min(count, (0.4 if is_loose else 1.0) * (20 + 80 * variance))
        is_allowed = self.allows_float32 and Form.LINEARIZED not in self.excluded_forms
        if is_allowed and (vector_count > 1 or has_groups) and variance < 2 * _MAX_VARIANCE:
            setup_time = gram_time if Form.DIRECT in times else np.inf
            times |= _estimate_linearized_times(columns, size, vector_count, variance, setup_time)
        count = max(count, self._observed_count)
        for form, time in product_times.items():
            setup_time = gram_time if form is Form.ITERATIVE_GRAM else 5 * product_time
            times[form] = setup_time + alpha_count * count * time
        form = min(times, key=lambda form: (form in self.excluded_forms, times[form]))
        self._budget = direct_time / product_times.get(form, 1.0)
        return form
