"""From results to a verdict and a report."""
