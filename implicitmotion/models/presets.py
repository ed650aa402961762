"""The two sets of parts from which MotionDEQ is assembled."""

from dataclasses import dataclass
from typing import Literal

from torch import nn

from implicitmotion import equivariant
from implicitmotion.data import Skeleton
from implicitmotion.layers import weight_norm
from implicitmotion.solvers import Solver

Preset = Literal["fast", "paper"]
HEADS = 8


@dataclass(frozen=True)
class Design:
    """What a preset chooses. `MotionDEQ`'s keywords of the same names override it."""

    channels: int
    features: int
    solver: Solver | str
    corrections: int
    first_guess: bool
    learned_injection: bool
    dct: bool
    body: int = 0
    missing: bool = False


def default_design(preset: Preset, future: int) -> Design:
    if preset == "fast":
        return Design(48, 128, "delayed", 0, first_guess=False, learned_injection=False, dct=False)
    if preset == "paper":
        return Design(
            72 if future <= 10 else 96, 64, "anderson", 3, first_guess=True, learned_injection=True, dct=True
        )
    raise ValueError(f"there is no preset {preset!r}; choose 'fast' or 'paper'")


def fast_parts(
    skeleton: Skeleton,
    past: int,
    future: int,
    design: Design,
    *,
    geometric: bool = True,
    pattern: bool = True,
) -> tuple[nn.Module, nn.Module, nn.Module]:
    """The encoder, cell and decoder of our per-joint design."""
    channels, features = design.channels, design.features
    if min(channels, features) < 1 or channels % HEADS or features % (2 * HEADS):
        raise ValueError(
            f"channels must be a multiple of {HEADS} and features of {2 * HEADS}, got {channels} and {features}"
        )
    encoder = equivariant.KinematicEncoder(
        skeleton.parents,
        past,
        channels,
        features,
        heads=HEADS,
        dct=design.dct,
        body=design.body,
        missing=design.missing,
    )
    injection = (
        equivariant.Injection(channels, features, geometric=geometric, pattern=pattern)
        if design.learned_injection
        else equivariant.AdditiveInjection(geometric=geometric, pattern=pattern)
    )
    cell = equivariant.GatedCell(channels, features, injection=injection)
    decoder = equivariant.VelocityDecoder(channels, features, future, dct=design.dct, missing=design.missing)
    return encoder, cell, decoder


def paper_parts(
    skeleton: Skeleton,
    past: int,
    future: int,
    design: Design,
    *,
    geometric: bool = True,
    pattern: bool = True,
) -> tuple[nn.Module, nn.Module, nn.Module]:
    """The encoder, cell and decoder of the paper."""
    if not (design.dct and design.learned_injection):
        raise ValueError("the paper preset always has its DCT and its learned injection")
    if design.body or design.missing:
        raise ValueError("body and missing are options of the fast preset, not of the paper's")
    joints, channels, features = len(skeleton), design.channels, design.features
    encoder = equivariant.DCTEncoder(joints, past, channels, features)
    cell = equivariant.EqMotionCell(joints, channels, features, geometric=geometric, pattern=pattern)
    weight_norm(cell)
    return encoder, cell, equivariant.DCTDecoder(channels, future)
