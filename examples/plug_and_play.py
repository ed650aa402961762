"""Reconstruct complex images from a third of their Fourier coefficients, as in MRI. The images are synthetic.

The answer is the fixed point of denoising and then restoring the measured coefficients. The denoiser is trained
through that fixed point (Gilton, Ongie and Willett, 2021).
"""

import torch
from torch import Tensor, nn
from torch.fft import fft2, fftfreq, ifft2

from implicitmotion import fixed_point
from implicitmotion.solvers import Stop


def phantoms(count: int, size: int) -> Tensor:
    """(count, size, size) overlapping discs, each with a phase of its own."""
    axis = torch.linspace(0, 1, size)
    x, y, radius, phase = torch.rand(4, count, 4, 1, 1)
    discs = (axis - x) ** 2 + (axis[:, None] - y) ** 2 < (0.1 + 0.2 * radius) ** 2
    return (discs * torch.exp(2j * phase)).sum(dim=1)


class Denoiser(nn.Module):
    """Subtract the small responses of learned filters. Whatever the weights, it moves no two images apart."""

    def __init__(self, filters: int = 4) -> None:
        super().__init__()
        self.filters = nn.Parameter(torch.randn(filters, 2, 2))
        self.log_threshold = nn.Parameter(torch.tensor(-2.0))

    def forward(self, image: Tensor) -> Tensor:
        gains = fft2(self.filters - self.filters.mean(dim=(1, 2), keepdim=True), s=image.shape[1:])
        gains = gains / torch.linalg.vector_norm(gains, dim=0).max()
        responses = ifft2(gains * fft2(image)[:, None])
        clipped = responses * (1 + (responses.abs() / self.log_threshold.exp()) ** 2).rsqrt()
        return image - ifft2((gains.conj() * fft2(clipped)).sum(dim=1))


def main(steps: int = 40, size: int = 32) -> tuple[float, float]:
    """Return the relative error on new images, and that of filling the gaps with zeros."""
    torch.manual_seed(0)
    frequency = torch.hypot(fftfreq(size), fftfreq(size)[:, None])
    mask = (frequency < 0.1) | (torch.rand(size, size) < 0.3)
    denoiser, stop = Denoiser(), Stop(max_steps=500)
    optimiser = torch.optim.Adam(denoiser.parameters(), lr=0.05)

    def step(image: Tensor, measured: Tensor) -> Tensor:
        return ifft2(torch.where(mask, measured, fft2(denoiser(image))))

    def errors(images: Tensor) -> tuple[Tensor, ...]:
        measured = fft2(images) * mask
        zero_filled = ifft2(measured)
        solution = fixed_point(step, zero_filled, measured, stop=stop)
        return tuple((guess - images).norm() / images.norm() for guess in (solution.value, zero_filled))

    for _ in range(steps):
        optimiser.zero_grad()
        errors(phantoms(4, size))[0].backward()
        optimiser.step()

    with torch.no_grad():
        error, zero_filled = map(float, errors(phantoms(32, size)))
    print(f"Relative error on new synthetic images: {error:.1%}, against {zero_filled:.1%} by zero filling.")
    return error, zero_filled


if __name__ == "__main__":
    main()
