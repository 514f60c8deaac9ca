import math
import sys

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from tests.helpers import launch
from voxtrain.models.ge2e import Ge2eLoss
from voxtrain.models.margin import MarginConfig, MarginSoftmax
from voxtrain.stopping import leave


def cosine(a, b):
    return a @ b / (a.norm() * b.norm())


@pytest.mark.parametrize("top_k", [0, 2])
@pytest.mark.parametrize("sub_centres", [1, 3])
@pytest.mark.parametrize("kind", ["plain", "additive", "angular"])
def test_margin_losses_follow_their_formulas(kind, sub_centres, top_k):
    head = MarginSoftmax(MarginConfig(kind, 0.4, 16, sub_centres=sub_centres, top_k=top_k, top_k_margin=0.1), 6, 8)
    embeddings, labels = torch.randn(30, 8), torch.randint(6, (30,))
    losses, correct = head(embeddings, labels, torch.tensor(0.5))
    for x, label, loss, right in zip(embeddings, labels.tolist(), losses, correct, strict=True):
        similarity = torch.dot if kind == "plain" else cosine
        scores = [max(similarity(x, centre).item() for centre in centres) for centres in head.weight]
        assert right == (scores[label] == max(scores))
        if kind != "plain":
            rivals = sorted(set(range(6)) - {label}, key=scores.__getitem__, reverse=True)[:top_k]
            for at, margin in [(label, 0.2), *((rival, -0.05) for rival in rivals)]:
                scores[at] = scores[at] - margin if kind == "additive" else math.cos(math.acos(scores[at]) + margin)
            scores = [16 * score for score in scores]
        assert loss.item() == pytest.approx(math.log(sum(map(math.exp, scores))) - scores[label], abs=1e-4)


def test_the_angular_loss_rises_with_the_angle_and_has_finite_slopes_at_both_ends():
    head = MarginSoftmax(MarginConfig(margin=0.5, scale=2), 2, 3)
    head.weight.data = torch.eye(3)[[0, 2], None]
    angles = torch.linspace(0, math.pi, 200)
    embeddings = torch.stack([angles.cos(), angles.sin(), 0 * angles], 1).requires_grad_()
    losses, _ = head(embeddings, torch.zeros(200, dtype=torch.long), torch.tensor(1.0))
    assert (losses.diff() > 0).all()
    assert torch.autograd.grad(losses.sum(), embeddings)[0].isfinite().all()


def test_the_margin_rises_between_its_two_points():
    config = MarginConfig(rise_start=0.2, rise_end=0.6)
    assert [config.strength(at) for at in (0, 0.2, 0.3, 0.6, 1)] == pytest.approx([0, 0, 0.25, 1, 1])


def ge2e_from_the_paper(speakers, w, b, form):
    """`speakers` is a list of `[M, size]`. Equations 1 and 6 to 10 of Wan et al."""
    speakers, total = [F.normalize(own) for own in speakers], 0
    for j, own in enumerate(speakers):
        for i, e in enumerate(own if len(own) > 1 else []):
            centroids = [other.mean(0) for other in speakers]
            centroids[j] = torch.cat([own[:i], own[i + 1 :]]).mean(0)
            s = torch.stack([w * cosine(e, centroid) + b for centroid in centroids])
            others = torch.cat([s[:j], s[j + 1 :]])
            total += -s[j] + s.exp().sum().log() if form == "softmax" else 1 - s[j].sigmoid() + others.sigmoid().max()
    return total


@pytest.mark.parametrize("sizes", [(3, 3, 3, 3), (4, 1, 2)], ids=["full", "after unreadable clips"])
@pytest.mark.parametrize("form", ["softmax", "contrast"])
def test_ge2e_matches_a_loop_written_from_the_paper(form, sizes):
    loss, embeddings = Ge2eLoss(form, 4), torch.randn(sum(sizes), 5, requires_grad=True)
    labels = torch.tensor([7, 0, 3, 9][: len(sizes)]).repeat_interleave(torch.tensor(sizes))
    assert (loss.w.item(), loss.b.item()) == pytest.approx((10, -5))
    ours, expected = (
        loss(embeddings, labels)[0].sum(),
        ge2e_from_the_paper(embeddings.split(sizes), loss.w, loss.b, form),
    )
    assert_close(ours, expected)
    inputs = [embeddings, *loss.parameters()]
    assert_close(torch.autograd.grad(ours, inputs), torch.autograd.grad(expected, inputs), atol=1e-4, rtol=1e-4)


def test_w_stays_positive_however_it_is_pushed():
    loss = Ge2eLoss("softmax", 2)
    loss.w.backward()
    torch.optim.SGD([loss.raw_w], 50).step()
    assert loss.w > 0


def check_in_two_processes():
    from accelerate import Accelerator

    from train_ge2e import Ge2e

    accelerator = Accelerator(cpu=True)
    torch.manual_seed(0)
    rank, audio = accelerator.process_index, torch.randn(12, 6)

    class Linear(torch.nn.Linear):
        def forward(self, x, masks=None):
            return super().forward(x)

    model = Ge2e(Linear(6, 5), Ge2eLoss("softmax", 2), share=True)
    alone = ge2e_from_the_paper(model.embedder(audio).split(3), model.loss.w, model.loss.b, "softmax") / 12
    expected = torch.autograd.grad(alone, list(model.parameters()))
    shared = accelerator.prepare(model)
    shared(audio.chunk(2)[rank], torch.arange(4).repeat_interleave(3).chunk(2)[rank], None)[0].mean().backward()
    assert_close([p.grad for p in model.parameters()], list(expected), atol=1e-5, rtol=1e-4)

    # Speaker 0 is on both processes. Its other centroid must not count against it.
    losses, _ = shared(audio.chunk(2)[rank], torch.tensor([0, 0, 0, *[1 + rank] * 3]), None)
    groups = model.embedder(audio).split(3)
    without = Ge2eLoss("softmax", 3)(torch.cat([groups[2 * rank], groups[1], groups[3]]), torch.arange(9) // 3)[0]
    assert_close(losses[:3], without[:3])
    sys.stdout.write(f"process {rank} agrees\n")
    accelerator.end_training()


def test_two_processes_give_the_gradient_of_one_and_no_speaker_is_its_own_negative():
    said = launch(__file__, processes=2).stdout
    assert "process 0 agrees" in said and "process 1 agrees" in said


if __name__ == "__main__":
    check_in_two_processes()
    leave(0)
