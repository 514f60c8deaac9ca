"""What only speech recognition needs: the trained model, its training targets and its scores."""
