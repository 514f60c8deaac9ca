# WeSpeaker's best practice, for VoxCeleb2 on GPUs. Give --noise_data and --rir_data, follow it with
# speaker_large_margin.yaml, and score with --cohort. It has not been run at full size.
encoder: ecapa512
crop_seconds: 2
per_device_train_batch_size: 128
speeds: [0.9, 1.0, 1.1]
noise: {share: 0.4, room_share: 0.3, minutes: 240}
masks: {bands: 0, spans: 0}
loss: {kind: angular, margin: 0.2, scale: 32, rise_start: 0.13, rise_end: 0.27, sub_centres: 3, top_k: 5, top_k_margin: 0.06}
optim: sgd
learning_rate: 0.1
final_learning_rate: 5.0e-5
weight_decay: 1.0e-4
num_train_epochs: 150
warmup_steps: 0.04
average_share: 0.067  # the last ten epochs
torch_compile: gpu
eval_steps: 5000
save_steps: 5000
logging_steps: 100
