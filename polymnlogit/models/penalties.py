"""The values of `penalty=`."""

from __future__ import annotations

from dataclasses import fields
from typing import Any

from polymnlogit.common.arguments import one_of
from polymnlogit.penalties.base import Penalty, Unpenalised
from polymnlogit.penalties.elastic_net.penalty import ElasticNet
from polymnlogit.penalties.firth import Firth
from polymnlogit.penalties.ridge.penalty import Ridge
from polymnlogit.penalties.smoothing.penalty import Smooth

PENALTIES: dict[str | None, Any] = {
    None: Unpenalised,
    "firth": Firth,
    "ridge": Ridge,
    "smooth": Smooth,
    "elastic_net": ElasticNet,
}

# Options that have a default in `fit`, and so are no mistake beside a penalty that lacks them.
_ALWAYS_GIVEN = ("standardize",)


def read_penalty(name: Any, method: str, **options: Any) -> Penalty:
    """The penalty that the arguments of `fit` ask for. An option that is None was not given."""
    kind = PENALTIES[one_of(name, "penalty", PENALTIES)]
    if method != "newton" and not kind.takes_any_method:
        raise ValueError(f"penalty={name!r} has its own solver; leave method at 'newton'")
    given = {option: value for option, value in options.items() if value is not None}
    for option in given:
        if not _takes(kind, option) and option not in _ALWAYS_GIVEN:
            takers = [
                f"penalty={key!r}" for key, other in PENALTIES.items() if _takes(other, option)
            ]
            raise ValueError(f"{option} belongs to another penalty; pass {' or '.join(takers)} too")
    return kind(**{option: value for option, value in given.items() if _takes(kind, option)})


def _takes(kind: Any, option: str) -> bool:
    return any(field.name == option for field in fields(kind))


def read_ridge(name: Any, alpha: Any) -> Penalty:
    """The same for a family that is not convex, and takes no other penalty."""
    if one_of(name, "penalty", [None, "ridge"]) is None and alpha is not None:
        raise ValueError("alpha is the strength of a penalty; pass penalty='ridge' too")
    if isinstance(alpha, str):
        one_of(alpha, "alpha", ["auto"], hint=", or give a positive number")
    return read_penalty(name, "newton", alpha=alpha)
