# A convolutional voice for an hour or so of one speaker, on two CPU cores.
network: {blocks: convolution, width: 192, encoder_layers: 3, decoder_layers: 5}
optim: muon
max_steps: 2000
batch_seconds: 40
learning_rate: 3.0e-3
lr_scheduler_type: linear
warmup_steps: 0.03
weight_decay: 0.1
max_grad_norm: 1.0
audio_cache_gb: 4
eval_steps: 1000
save_steps: 1000
logging_steps: 50
