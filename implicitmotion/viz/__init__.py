"""Pictures of forecasts, and plots of errors, solves and training runs."""

from implicitmotion.viz.export import EXTENSIONS, write_forecast
from implicitmotion.viz.plots import plot_errors, plot_residuals, plot_training

__all__ = ["EXTENSIONS", "plot_errors", "plot_residuals", "plot_training", "write_forecast"]
