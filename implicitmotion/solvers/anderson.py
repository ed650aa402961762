"""Anderson acceleration."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from implicitmotion.solvers.base import Run, Solver
from implicitmotion.solvers.evaluation import Evaluation
from implicitmotion.solvers.history import add_combination, project
from implicitmotion.solvers.stop import check_count, check_damping


@dataclass(frozen=True)
class Anderson(Solver):
    """Anderson acceleration."""

    memory: int = 5
    damping: float = 1.0
    ridge: float | None = None
    retries: ClassVar[int] = 0

    def __post_init__(self) -> None:
        check_count("memory", self.memory, 1)
        check_damping(self.damping)

    def start(self, first: Evaluation) -> Run:
        return _AndersonRun(self, first)


class _AndersonRun(Run):
    buffers = ("residual_changes", "step_changes", "gram")

    def __init__(self, settings: Anderson, first: Evaluation) -> None:
        batch, width = first.residual.shape
        self.settings, self.count = settings, -1
        self.residual_changes = first.residual.new_empty(batch, settings.memory, width)
        self.step_changes = torch.empty_like(self.residual_changes)
        self.gram = first.residual.new_zeros(batch, settings.memory, settings.memory)
        self.unit = first.inverse_norm()

    def propose(self, evaluation: Evaluation) -> Tensor | None:
        residual, plain = evaluation.residual * self.unit, evaluation.fz
        if self.settings.damping != 1:
            plain = torch.add(evaluation.z, evaluation.residual, alpha=self.settings.damping)
        self.count += 1
        if self.count == 0:
            self.residual, self.plain = residual, plain
            return plain
        slot, used = (self.count - 1) % self.settings.memory, min(self.count, self.settings.memory)
        change = residual - self.residual
        self.residual_changes[:, slot] = change
        self.step_changes[:, slot] = plain - self.plain
        self.residual, self.plain = residual, plain
        changes = self.residual_changes[:, :used]
        self.gram[:, slot, :used] = self.gram[:, :used, slot] = project(changes, change)
        gram = self.gram[:, :used, :used].clone()
        gram.diagonal(dim1=1, dim2=2).mul_(1 + 1e-5).add_(1e-30)
        weights = torch.linalg.solve_ex(gram, project(changes, residual)).result.nan_to_num(0, 0, 0)
        return add_combination(plain, weights, self.step_changes[:, :used], sign=-1)
