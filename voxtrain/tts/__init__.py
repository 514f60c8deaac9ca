"""What only text-to-speech needs: the trained voice, its vocoders, targets, scores and pictures."""
