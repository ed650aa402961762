"""Blocks on e3nn's irreps-valued features `(..., irreps.dim)`. Importing this loads e3nn."""

from implicitmotion.equivariant.irreps.cell import Edges, IrrepsCell
from implicitmotion.equivariant.irreps.conversion import from_irreps, state_irreps, to_irreps
from implicitmotion.equivariant.irreps.regularisers import IrrepsDropout, IrrepsNorm

__all__ = ["Edges", "IrrepsCell", "IrrepsDropout", "IrrepsNorm", "from_irreps", "state_irreps", "to_irreps"]
