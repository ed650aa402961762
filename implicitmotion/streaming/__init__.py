"""Forecasting frames as they arrive."""

from implicitmotion.streaming.stream import MissingFrameWarning, Stream, StreamForecast

__all__ = ["MissingFrameWarning", "Stream", "StreamForecast"]
