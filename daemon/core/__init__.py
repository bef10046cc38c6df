"""What sources, pipelines and sinks have in common. It names no kind of any of them."""
