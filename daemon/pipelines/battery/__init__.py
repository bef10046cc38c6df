"""The battery pipeline: samples in, cycles and forecasts out."""
