# Fine-tune on mixed corpora: give --init_from MODEL --train_data A B, and --train_weights to favour the smaller one.
# Without --init_from it trains the encoder below from scratch. It has not been run at full size.
encoder: ecapa1024
crop_seconds: 2
per_device_train_batch_size: 128
speeds: [0.9, 1.0, 1.1]
loss: {kind: angular, margin: 0.2, scale: 32}
optim: sgd
adam_beta1: 0.9  # momentum
learning_rate: 1.0e-2
weight_decay: 1.0e-3
num_train_epochs: 40
warmup_steps: 0.025
lr_scheduler_type: steps
lr_drops: [0.25, 0.5, 0.75]  # epochs 10, 20 and 30
torch_compile: gpu
eval_steps: 2000
save_steps: 2000
logging_steps: 50
