"""The step and the loop's parts, on a model small enough to check by hand."""

import copy
import math
from types import SimpleNamespace

import pytest
import torch
from accelerate.state import AcceleratorState
from torch import nn
from torch.testing import assert_close

from train_asr import AsrSettings
from voxtrain.data.audio import Clip
from voxtrain.data.batching import Batch
from voxtrain.data.errors import UserError
from voxtrain.data.rows import Row
from voxtrain.meter import Health, Meter
from voxtrain.optimization import make_optimizer, make_schedule
from voxtrain.processes import make_accelerator
from voxtrain.step import Stepper


@pytest.fixture(autouse=True)
def fresh_accelerate():
    yield
    AcceleratorState._reset_state(reset_partial_state=True)


def batch(x):
    return Batch([Clip(Row(f"row{n}", ""), 1, 0, 1, 1) for n in range(len(x))], x, torch.ones(len(x)), torch.ones(0))


def stepper(model, loss=lambda y: y.square().sum(), scaler=None, **options):
    settings = AsrSettings(
        **{"mixed_precision": "no", "report_to": "none", "cpu_threads": 1, "weight_decay": 0} | options
    )
    accelerator = make_accelerator(settings)
    if scaler:  # Accelerate makes one only for a GPU
        accelerator.scaler, accelerator.native_amp = scaler, True
        accelerator.state._mixed_precision = "fp16"
    model, optimizer = accelerator.prepare(model, make_optimizer(model, settings))
    task = SimpleNamespace(loss=lambda b, _: {"loss": loss(model(b.audio))}, count=lambda b: len(b.clips))
    return Stepper(accelerator, model, optimizer, task, settings.max_grad_norm)


@pytest.mark.parametrize("max_norm", [0, 0.1])
def test_uneven_accumulated_batches_step_like_one_large_batch(max_norm):
    model, x = nn.Linear(3, 1), torch.randn(10, 3)
    reference = copy.deepcopy(model)
    outcome = stepper(model, optim="sgd", max_grad_norm=max_norm)([batch(x[:1]), batch(x[1:])], 0.1, 0)
    loss = reference(x).square().mean()
    loss.backward()
    norm = nn.utils.clip_grad_norm_(reference.parameters(), max_norm or math.inf)
    torch.optim.SGD(reference.parameters(), 0.1).step()
    assert_close((outcome.terms["loss"], outcome.grad_norm), (loss, norm))
    assert_close(model.state_dict(), reference.state_dict())


@pytest.mark.parametrize("optim", ["adamw", "adam", "sgd", "muon", "radam", "ranger", "novograd"])
def test_a_non_finite_first_step_is_as_if_it_never_was(optim):
    model, x = nn.Sequential(nn.Linear(16, 16), nn.BatchNorm1d(16), nn.Linear(16, 1)), torch.randn(8, 16)
    reference = copy.deepcopy(model)
    step = stepper(model, optim=optim, weight_decay=0.1)
    step([batch(x / 0)], 0.1, 0)
    step([batch(x)], 0.1, 0)
    stepper(reference, optim=optim, weight_decay=0.1)([batch(x)], 0.1, 0)
    reference[1].num_batches_tracked += 1
    assert_close(model.state_dict(), reference.state_dict(), atol=0, rtol=0)


def test_an_infinite_loss_with_finite_gradients_is_skipped():
    model = nn.Linear(3, 1)
    before = copy.deepcopy(model.state_dict())
    stepper(model, lambda y: y.sum() + math.inf)([batch(torch.randn(2, 3))], 0.1, 0)
    assert_close(model.state_dict(), before, atol=0, rtol=0)


def test_the_fp16_scaler_finding_its_scale_is_not_a_streak_but_bad_rows_are():
    step, health = stepper(nn.Linear(3, 1), scaler=torch.amp.GradScaler("cpu", 2.0**30)), Health()
    meter, x = Meter(step.accelerator, health, longest_streak=3), torch.randn(4, 3)

    def take(steps, x):
        for number in steps:
            meter.add(number, step([batch(x)], 0.01, 0), [batch(x)], 0, 1)
        meter.settle()

    take(range(1, 31), x)
    assert 10 < health.skipped_steps < 25 and health.streak == 0 and math.isfinite(health.smoothed_loss)
    with pytest.raises(UserError, match="step 33: row0, row1"):
        take(range(31, 34), x / 0)


@pytest.mark.parametrize(
    ("kind", "rates"),
    [
        ("cosine", {5: 0.6, 10: 1, 55: 0.55, 99: 0.1003}),
        ("linear", {5: 0.6, 10: 1, 55: 0.55, 99: 0.11}),
        ("constant", {5: 0.6, 99: 1}),
        ("steps", {5: 0.6, 24: 1, 25: 0.1, 50: 0.01, 99: 0.001}),
    ],
)
def test_schedules_pass_through_their_stated_rates(kind, rates):
    ends = {"initial_learning_rate": 0.2, "learning_rate": 1, "final_learning_rate": 0.1}
    schedule = make_schedule(AsrSettings(lr_scheduler_type=kind, warmup_steps=10, **ends), 99)
    assert {step: schedule(step) for step in rates} == pytest.approx(rates, rel=1e-3)
