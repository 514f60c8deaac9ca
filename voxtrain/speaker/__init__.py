"""What only speaker verification needs: the trained model, its scores and pictures, and what its two scripts share."""
