"""What ``metrics``, ``plot`` and ``compare`` share: their inputs, and curves over a threshold."""
