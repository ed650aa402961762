"""Fixed-point solvers over one shared loop, in which each sample stops on its own."""

from implicitmotion.solvers.anderson import Anderson
from implicitmotion.solvers.base import Evaluation, Run, Solver
from implicitmotion.solvers.broyden import Broyden
from implicitmotion.solvers.gmres import GMRES
from implicitmotion.solvers.newton import Newton
from implicitmotion.solvers.plain import FixedPoint
from implicitmotion.solvers.problem import Problem, hold
from implicitmotion.solvers.projected import Projected
from implicitmotion.solvers.solution import ConvergenceError, Solution, Status
from implicitmotion.solvers.stop import Stop
from implicitmotion.solvers.torchdeq import TorchDEQSolver, register_with_torchdeq

__all__ = [
    "GMRES",
    "Anderson",
    "Broyden",
    "ConvergenceError",
    "Evaluation",
    "FixedPoint",
    "Newton",
    "Problem",
    "Projected",
    "Run",
    "Solution",
    "Solver",
    "Status",
    "Stop",
    "TorchDEQSolver",
    "hold",
    "register_with_torchdeq",
]
