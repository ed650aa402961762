"""Benchmark protocols: which files, joints, windows and frames a published score uses."""

from implicitmotion.data.protocols.benchmarks import BENCHMARKS, Benchmark, load_benchmark
from implicitmotion.data.protocols.draws import first_predicted_frames
from implicitmotion.data.protocols.protocol import OWN_DATA, Protocol

__all__ = ["BENCHMARKS", "OWN_DATA", "Benchmark", "Protocol", "first_predicted_frames", "load_benchmark"]
