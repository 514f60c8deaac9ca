"""Networks, losses and features: tensors in, tensors out.

Shapes are written with B for clips, S for samples, T for frames and C for channels. Activations are
`[B, T, C]`. `lengths` is `[B]`, and `None` where nothing is padded. A `mask` is `[B, T, 1]`, true on real frames.
"""
