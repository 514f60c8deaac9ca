# ECAPA-TDNN with an angular margin on 2 s crops, for VoxCeleb on a GPU. It has not been run at full size.
encoder: ecapa512
features: {mels: 80, window_ms: 25, normalize: mean}
crop_seconds: 2
per_device_train_batch_size: 128
speeds: [1.0]
loss: {kind: angular, margin: 0.2, scale: 32}
optim: adam
learning_rate: 1.0e-3
weight_decay: 2.0e-5
adam_beta2: 0.999
warmup_steps: 0.02
num_train_epochs: 80
torch_compile: gpu
eval_steps: 2000
save_steps: 2000
logging_steps: 50
