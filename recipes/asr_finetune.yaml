# Fine-tune a pretrained model of transformers'. These are the defaults whenever --init_from names one.
optim: adamw
num_train_epochs: 3
batch_seconds: 20
learning_rate: 1.0e-4
lr_scheduler_type: linear
warmup_steps: 0.1
weight_decay: 0.0
max_grad_norm: 1.0
masks: {bands: 1, band_width: 48, spans: 2, span_width: 6, span_share: 0.05}
save_total_limit: 2
