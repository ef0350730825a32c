"""What a trained model does: scores, explanations, reports, exports and equivariance."""

__all__: list[str] = []
