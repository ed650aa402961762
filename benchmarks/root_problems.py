"""Systems of equations with their usual starts, written from the published formulas.

Each function maps one float64 vector to another. `MINPACK` holds the 14 square systems of Moré, Garbow and
Hillstrom, "Testing unconstrained optimization software" (1981), at the sizes and starts of MINPACK's test of
`hybrd`: 55 cases. `SCIPY` holds the 7 problems that SciPy tests its nonlinear solvers on.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, stack
from torch.nn.functional import pad


class System(NamedTuple):
    name: str
    g: Callable[[Tensor], Tensor]
    start: Tensor


def vector(*entries: float) -> Tensor:
    return torch.tensor(entries, dtype=torch.float64)


def count(n: int) -> Tensor:
    return torch.arange(1, n + 1, dtype=torch.float64)


def rosenbrock(x: Tensor) -> Tensor:
    return stack([1 - x[0], 10 * (x[1] - x[0] ** 2)])


def powell_singular(x: Tensor) -> Tensor:
    a, b, c, d = x
    return stack([a + 10 * b, 5**0.5 * (c - d), (b - 2 * c) ** 2, 10**0.5 * (a - d) ** 2])


def powell_badly_scaled(x: Tensor) -> Tensor:
    return stack([1e4 * x[0] * x[1] - 1, (-x).exp().sum() - 1.0001])


def wood(x: Tensor) -> Tensor:
    a, b, c, d = x
    return stack(
        [
            -200 * a * (b - a**2) - (1 - a),
            200 * (b - a**2) + 20.2 * (b - 1) + 19.8 * (d - 1),
            -180 * c * (d - c**2) - (1 - c),
            180 * (d - c**2) + 20.2 * (d - 1) + 19.8 * (b - 1),
        ]
    )


def helical_valley(x: Tensor) -> Tensor:
    turn = torch.atan(x[1] / x[0]) / (2 * torch.pi) + 0.5 * (x[0] < 0)
    return stack([10 * (x[2] - 10 * turn), 10 * (x[:2].norm() - 1), x[2]])


def watson(x: Tensor) -> Tensor:
    """Half the gradient of Watson's sum of 31 squares."""
    t, power = count(29)[:, None] / 29, count(len(x)) - 1
    values, slopes = t**power, power * t ** (power - 1)
    misfit, last = slopes @ x - (values @ x) ** 2 - 1, x[1] - x[0] ** 2 - 1
    ends = pad(stack([x[0] * (1 - 2 * last), last]), (0, len(x) - 2))
    return misfit @ (slopes - 2 * (values @ x)[:, None] * values) + ends


def chebyquad(x: Tensor) -> Tensor:
    polynomials = [torch.ones_like(x), 2 * x - 1]
    for _ in range(len(x) - 1):
        polynomials.append(2 * polynomials[1] * polynomials[-1] - polynomials[-2])
    degree = count(len(x))
    return stack(polynomials[1:]).mean(dim=1) + torch.where(degree % 2 == 0, 1 / (degree**2 - 1), 0)


def brown_almost_linear(x: Tensor) -> Tensor:
    return torch.cat([x[:-1] + x.sum() - (len(x) + 1), x.prod()[None] - 1])


def boundary_value(x: Tensor) -> Tensor:
    h, padded = 1 / (len(x) + 1), pad(x, (1, 1))
    return 2 * x - padded[:-2] - padded[2:] + h**2 * (x + h * count(len(x)) + 1) ** 3 / 2


def integral_equation(x: Tensor) -> Tensor:
    t = count(len(x)) / (len(x) + 1)
    kernel = torch.minimum(t, t[:, None]) * (1 - torch.maximum(t, t[:, None]))
    return x + t[0] * kernel @ (x + t + 1) ** 3 / 2


def trigonometric(x: Tensor) -> Tensor:
    return len(x) - x.cos().sum() + count(len(x)) * (1 - x.cos()) - x.sin()


def variably_dimensioned(x: Tensor) -> Tensor:
    total = count(len(x)) @ (x - 1)
    return x - 1 + count(len(x)) * total * (1 + 2 * total**2)


def broyden_tridiagonal(x: Tensor) -> Tensor:
    padded = pad(x, (1, 1))
    return (3 - 2 * x) * x - padded[:-2] - 2 * padded[2:] + 1


def broyden_banded(x: Tensor) -> Tensor:
    band = torch.ones(len(x), len(x), dtype=x.dtype).tril(1).triu(-5) - torch.eye(len(x))
    return x * (2 + 5 * x**2) + 1 - band @ (x * (1 + x))


def arch(n: int) -> Tensor:
    t = count(n) / (n + 1)
    return t * (t - 1)


def cases(g: Callable[[Tensor], Tensor], start: Tensor, tries: int = 3) -> list[System]:
    """The start times 1, 10 and 100. A start of zero gives way to all tens."""
    starts = [start, *(factor * (start if start.any() else start + 1) for factor in (10, 100))]
    return [System(g.__name__.replace("_", " "), g, x) for x in starts[:tries]]


MINPACK = [
    *cases(rosenbrock, vector(-1.2, 1)),
    *cases(powell_singular, vector(3, -1, 0, 1)),
    *cases(powell_badly_scaled, vector(0, 1), 2),
    *cases(wood, vector(-3, -1, -3, -1)),
    *cases(helical_valley, vector(-1, 0, 0)),
    *(case for n in (6, 9) for case in cases(watson, 0 * count(n), 2)),
    # Chebyquad has no root at n = 8.
    *(case for n in range(5, 10) for case in cases(chebyquad, count(n) / (n + 1), 3 if n < 8 else 1)),
    *(
        case
        for n in (10, 30, 40)
        for case in cases(brown_almost_linear, 0 * count(n) + 0.5, 3 if n < 30 else 1)
    ),
    *cases(boundary_value, arch(10)),
    *cases(integral_equation, arch(1)),
    *cases(integral_equation, arch(10)),
    *cases(trigonometric, 0 * count(10) + 0.1),
    *cases(variably_dimensioned, 1 - count(10) / 10),
    *cases(broyden_tridiagonal, 0 * count(10) - 1),
    *cases(broyden_banded, 0 * count(10) - 1),
]


def pressure_network(flows: Tensor) -> Tensor:
    """Four parallel pipes share a flow of 4 and must lose the same pressure."""
    pressures = 0.5 * flows**2
    return torch.cat([pressures[1:] - pressures[0], flows.sum()[None] - 4])


def preconditioned(x: Tensor) -> Tensor:
    g = stack([(x[0] + 3) * (x[1] ** 5 - 7) + 18, torch.sin(x[1] * x[0].exp() - 1)])
    return -vector(-4.256, 14.7, 0.8394989, 0.59964207).view(2, 2).inverse() @ g


SCIPY = [
    System("SciPy's tests", g, start)
    for g, start in [
        (lambda x: -vector(3, 2, 1.5, 1, 0.5) * x - 0.01 * (x @ x) * x, vector(1, 1, 1, 1, 1)),
        (lambda x: x, count(6)),
        (lambda x: x, 0 * count(6)),
        (lambda x: pad(x, (1, 1)).diff(n=2) - count(3), count(3)),
        (powell_badly_scaled, vector(-1, -2)),
        (pressure_network, vector(2, 0, 2, 0)),
        (preconditioned, vector(-0.5, 1.4)),
    ]
]
