# QuartzNet 15x5 for hundreds of hours of speech on GPUs, with the features, speeds and masks of NVIDIA's recipe.
# It has not been run at full size.
model: 15x5
word_pieces: 0
optim: adamw
num_train_epochs: 300
batch_seconds: 500
learning_rate: 1.0e-3
warmup_steps: 0.01
weight_decay: 0.01
features: {mels: 64, window_ms: 20, hop_ms: 10, normalize: mean_std}
speeds: [0.85, 0.9, 0.95, 1.0, 1.05, 1.1, 1.15]
masks: {bands: 2, band_width: 15, spans: 2, span_width: 55, span_share: 0.2}
eval_steps: 2000
save_steps: 2000
logging_steps: 50
