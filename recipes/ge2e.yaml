# GE2E on the waveform, with a 32M-parameter encoder, for a GPU. It has not been run at full size.
encoder: raw_gru
form: softmax
speakers_per_batch: 8
utterances_per_speaker: 6
min_crop_seconds: 2
max_crop_seconds: 8
speeds: [1.0]
optim: adamw
adam_beta1: 0.9
adam_beta2: 0.99
initial_learning_rate: 1.0e-6
learning_rate: 5.0e-5
final_learning_rate: 3.0e-7
lr_scheduler_type: linear
warmup_steps: 0.15
max_grad_norm: 1.0  # and half of that for w and b
mixed_precision: auto  # the original used fp16
num_train_epochs: 50
torch_compile: gpu
eval_steps: 2000
save_steps: 2000
logging_steps: 50
