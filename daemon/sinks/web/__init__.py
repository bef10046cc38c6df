"""The operator's console, the JSON API and the Prometheus metrics."""
