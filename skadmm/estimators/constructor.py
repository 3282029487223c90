"""Constructors that are generated from annotated attributes, and the parameters that they share."""

from annotationlib import get_annotations
from dataclasses import KW_ONLY, dataclass
from typing import Any, dataclass_transform

from skadmm.solver import Settings


@dataclass_transform(eq_default=False)
def define_parameters[T](cls: type[T]) -> type[T]:
    """Give `cls` the ``__init__`` of a dataclass, which stores each parameter unchanged.

    The parameters are its own annotated attributes, then those of its decorated bases. A
    ``ClassVar`` turns an inherited parameter into a constant. `cls` itself must not become a
    dataclass: Dask would hash and copy it by its parameters alone, without the fitted attributes.
    """
    annotations = get_annotations(cls)
    for base in cls.__mro__[1:]:
        for name, annotation in vars(base).get("_parameter_types", {}).items():
            annotations.setdefault(name, annotation)
    defaults = {name: getattr(cls, name) for name in annotations if hasattr(cls, name)}
    namespace = defaults | {"__annotations__": annotations, "__doc__": cls.__doc__}
    template: Any = dataclass(type(cls.__name__, (), namespace), repr=False, eq=False)
    cls.__init__, cls._parameter_types = template.__init__, annotations  # type: ignore[attr-defined, method-assign]
    return cls


@define_parameters
class SolverParameters:
    """The options of the ADMM solver."""

    _: KW_ONLY
    rho: float | str = "auto"
    adaptive_rho: bool = True
    relaxation: float = 1.7
    polish: bool = True
    tol: float = 1e-6
    max_iter: int = Settings().max_iter
    warm_start: bool = False
    verbose: int = 0


@define_parameters
class LinearParameters(SolverParameters):
    """The options of every linear model."""

    _: KW_ONLY
    fit_intercept: bool = True
    standardize: bool = False
