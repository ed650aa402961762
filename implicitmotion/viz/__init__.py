"""The viewer and pictures of forecasts, and plots of errors, solves and training runs."""

from implicitmotion.viz.export import EXTENSIONS, write_forecast
from implicitmotion.viz.moments import view
from implicitmotion.viz.plots import plot_errors, plot_residuals, plot_training
from implicitmotion.viz.scene import Moment
from implicitmotion.viz.viewer import Viewer

__all__ = [
    "EXTENSIONS",
    "Moment",
    "Viewer",
    "plot_errors",
    "plot_residuals",
    "plot_training",
    "view",
    "write_forecast",
]
