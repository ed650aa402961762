import json

import numpy as np
import pytest
from PIL import Image

from implicitmotion.viz import plot_errors, plot_residuals, plot_training


def test_errors_get_a_line_each_and_are_saved(tmp_path):
    figure = plot_errors([80, 400], {"model": [7, 35], "still": [20, 85]}, tmp_path / "errors.png")
    lines = {line.get_label(): line.get_xydata().tolist() for line in figure.axes[0].lines}
    assert lines == {"model": [[80, 7], [400, 35]], "still": [[80, 20], [400, 85]]}
    with Image.open(tmp_path / "errors.png") as image:
        assert image.format == "PNG"
    with pytest.raises(ValueError, match="'model' has 1 errors"):
        plot_errors([80, 400], {"model": [7]})


def test_a_batch_of_residuals_is_drawn_as_its_median_on_a_log_scale():
    (axes,) = plot_residuals({"Anderson": [[1, 0.1], [2, 0.2], [9, 0.9]]}, tolerance=1e-3).axes
    np.testing.assert_allclose(axes.lines[0].get_xydata(), [[1, 2], [2, 0.2]])
    assert axes.get_yscale() == "log"


def test_training_curves_come_from_the_rows_that_have_them(tmp_path):
    rows = [{"step": 1, "loss": 5.0}, {"step": 2, "loss": 4.0, "validation": 4.5, "solver_steps": None}]
    (tmp_path / "metrics.jsonl").write_text(
        "".join(json.dumps(row) + "\n" for row in rows) + '{"step": 3, "lo'
    )
    curves = {axes.get_ylabel(): axes.lines[0].get_xydata().tolist() for axes in plot_training(tmp_path).axes}
    assert curves == {"Training loss": [[1, 5], [2, 4]], "Validation error": [[2, 4.5]]}
