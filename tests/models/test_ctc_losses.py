"""Each loss against a case worked by hand. Outputs are (blank, a), or (blank, a, b)."""

from math import exp, log

import pytest
import torch

from voxtrain.models.ctc_losses import aggregation_cross_entropy, ctc_loss, divergence, focal
from voxtrain.models.masking import MaskConfig, mask_features

NO_MASKS = {"bands": 0, "spans": 0}


def logs(*clips):
    return torch.tensor(clips).log()


def test_ctc_sums_the_paths_that_spell_the_text():
    # "a" in two frames is aa, a- or -a.
    expected = -log(0.4 * 0.7 + 0.4 * 0.3 + 0.6 * 0.7)
    assert ctc_loss(logs([[0.6, 0.4], [0.3, 0.7]]), [2], torch.tensor([[1]]), [1]).item() == pytest.approx(expected)
    blank_last = ctc_loss(logs([[0.4, 0.6], [0.7, 0.3]]), [2], torch.tensor([[0]]), [1], blank=1)
    assert blank_last.item() == pytest.approx(expected)


def test_focal_weighs_each_clip_by_its_own_loss():
    losses = torch.tensor([log(2), log(10), 0.0], requires_grad=True)
    assert focal(losses, 0.5, 2).tolist() == pytest.approx([0.5 * 0.25 * log(2), 0.5 * 0.81 * log(10), 0])
    focal(losses, 1, 0.5).sum().backward()
    assert losses.grad.isfinite().all()


def test_ace_counts_tokens_and_ignores_padding():
    frames = [[0.5, 0.4, 0.1], [0.7, 0.2, 0.1], [0.3, 0.6, 0.1], [0.1, 0.1, 0.8]]
    tokens, counts = torch.tensor([[1, 1, 2], [1, 2, 2]]), torch.tensor([3, 1])
    losses = aggregation_cross_entropy(logs(frames, frames), torch.tensor([4, 2]), tokens, counts, 0)
    whole = -(log(0.4) + 2 * log(0.325) + log(0.275)) / 4
    assert losses.tolist() == pytest.approx([whole, -(log(0.6) + log(0.3)) / 2])


def test_divergence_is_per_frame_from_a_sharpened_teacher_that_gets_no_gradient():
    teacher = logs([[0.75, 0.25], [0.25, 0.75], [0.99, 0.01]]).requires_grad_()
    student = logs([[0.5, 0.5], [0.5, 0.5], [0.01, 0.99]]).requires_grad_()
    # Averaged over the two real frames, these would agree. At temperature 0.5, (3/4, 1/4) becomes (9/10, 1/10).
    loss = divergence(teacher, student, torch.tensor([2]), 0.5)
    assert loss.item() == pytest.approx(2 * (0.9 * log(1.8) + 0.1 * log(0.2)))
    loss.backward()
    assert teacher.grad is None and not student.grad[0, 2].any()


def test_the_objective_adds_its_terms_with_their_weights():
    from types import SimpleNamespace

    from voxtrain.asr.objective import Objective
    from voxtrain.asr.settings import AsrSettings
    from voxtrain.data.batching import Batch
    from voxtrain.models.ctc_losses import LossConfig

    def model(audio, lengths, masks=None, strength=None):
        """One frame. Clean, it is (0.75, 0.25); the first masked view is (0.5, 0.5), and the second (0.2, 0.8)."""
        views = [[[0.75, 0.25]]] if masks is None else [[[0.5, 0.5]], [[0.2, 0.8]]][: len(strength)]
        return logs(*views), torch.ones(len(views), dtype=torch.long)

    clip = SimpleNamespace(samples=1, tokens=[1])
    batch = Batch([clip], torch.zeros(1, 1), torch.ones(1), torch.tensor([[1]]))
    batch.unlabeled = Batch([clip], batch.audio, batch.lengths, batch.tokens)
    config = LossConfig(focal_gamma=1, ace=0.3, consistency=0.2, uda=0.5, uda_warmup=0.8, uda_temperature=0.5)
    recognizer = SimpleNamespace(model=SimpleNamespace(frames=int), vocabulary=SimpleNamespace(blank=0))
    terms = Objective(AsrSettings(loss=config), model, recognizer)(batch, progress=0.4)

    ctc = [-log(0.5), -log(0.8)]
    symmetric = (0.5 * log(0.5 / 0.2) + 0.5 * log(0.5 / 0.8) + 0.2 * log(0.2 / 0.5) + 0.8 * log(0.8 / 0.5)) / 2
    uda = 0.9 * log(1.8) + 0.1 * log(0.2)
    expected = sum((1 - exp(-x)) * x for x in ctc) / 2 + 0.3 * sum(ctc) / 2 + 0.2 * symmetric + 0.25 * uda
    assert terms["loss"].item() == pytest.approx(expected)
    assert terms["emitted"].item() == 0.5


def test_a_cut_out_is_a_rectangle_within_the_clip_and_grows_with_the_strength():
    config, lengths = MaskConfig(**NO_MASKS, patches=1, patch_bands=10, patch_width=20), torch.full([300], 30)
    strength = torch.tensor([0, 0.5, 1]).repeat_interleave(100)
    holes = mask_features(torch.ones(300, 50, 16), lengths, config, strength) == 0
    frames, bands = holes.any(2).sum(1), holes.any(1).sum(1)
    assert torch.equal(holes.sum((1, 2)), frames * bands) and not holes[:, 30:].any()
    assert frames.view(3, 100).amax(1).tolist() == [0, 10, 20]


def test_warping_moves_the_bands_and_keeps_the_ends_and_their_order():
    ramp = torch.arange(40.0).expand(50, 3, 40)
    warped = mask_features(ramp, None, MaskConfig(**NO_MASKS, warp=1.0))
    torch.testing.assert_close(warped[..., [0, -1]], ramp[..., [0, -1]])
    assert (warped.diff(dim=2) > 0).all() and 0.7 < warped[:, 0, 20].std() < 1.3
