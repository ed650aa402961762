"""How each cell's cost grows with the edges, in a synthetic gas of one density.

python -m benchmarks particles
"""

import math
import statistics
import time

import torch

from benchmarks.measure import peak_memory, table
from implicitmotion import fixed_point
from implicitmotion.equivariant import Condition, EqMotionCell, GatedCell, ParticleCell, neighbours
from implicitmotion.equivariant.irreps import IrrepsCell

C, D = 8, 16
NEIGHBOURS = 12  # Away from the walls, within a cutoff of 1.


def jobs(particles):
    """The number of edges, and by name each function with its arguments."""
    torch.manual_seed(0)
    positions = torch.rand(1, particles, 3) * (particles * 4 * math.pi / 3 / NEIGHBOURS) ** (1 / 3)
    graph = neighbours(positions, cutoff=1.0)
    vectors, scalars = torch.randn(1, particles, 3, C), torch.randn(1, particles, D)
    irreps_cell = IrrepsCell("8x0e + 4x1o + 2x2e")
    injected = torch.randn(1, particles, irreps_cell.width)
    zeros, condition = (0 * vectors, 0 * scalars), Condition(vectors, scalars, graph)
    points = condition._replace(vectors=positions[..., None] + 0.3 * vectors)
    with torch.no_grad():
        edges = irreps_cell.edges(positions, graph=graph)
    return graph.senders.shape[1], {
        "`ParticleCell`": (ParticleCell(C, D, 32), zeros, points),
        "`GatedCell`": (GatedCell(C, D), zeros, condition),
        "`EqMotionCell`": (EqMotionCell(None, C, D), zeros, condition),
        "`IrrepsCell`": (irreps_cell, 0 * injected, injected, edges),
        "`neighbours`": (lambda: neighbours(positions, cutoff=1.0),),
    }


def cpu_seconds(run, repeats=5):
    times = []
    for _ in range(repeats):
        start = time.process_time()
        run()
        times.append(time.process_time() - start)
    return statistics.median(times)


@torch.no_grad()
def main(quick=False):
    rows = []
    for particles in (20, 200) if quick else (100, 1000, 10_000):
        edges, calls = jobs(particles)
        for name, (function, *arguments) in calls.items():

            def run(function=function, arguments=arguments):
                return function(*arguments)

            steps = int(fixed_point(function, *arguments).steps) if arguments else ""
            seconds = cpu_seconds(run)
            rows.append(
                [
                    name,
                    particles,
                    edges,
                    1e3 * seconds,
                    1e6 * seconds / edges,
                    peak_memory(run) / edges,
                    steps,
                ]
            )
    header = ["Call", "Particles", "Edges", "ms", "Microseconds an edge", "Bytes an edge", "Steps to solve"]
    table("One call, in CPU time", header, sorted(rows, key=lambda row: row[:2]))
