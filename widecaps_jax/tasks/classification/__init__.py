"""The metrics, intervals and plots of one class, or several, for each example."""
