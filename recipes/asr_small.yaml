# A small QuartzNet for an hour or so of speech, in under ten minutes on two CPU cores.
model: small
word_pieces: 256
optim: muon
max_steps: 10000
batch_seconds: 45
learning_rate: 5.0e-3
lr_scheduler_type: linear
warmup_steps: 0.03
weight_decay: 0.3
average_share: 0.2
speeds: [0.85, 0.9, 0.95, 1.0, 1.05, 1.1, 1.15]
features: {normalize: level, window_ms: 25}
masks: {bands: 2, band_width: 10, spans: 10, span_width: 8, span_share: 0.07, colour: 0.6}
audio_cache_gb: 4
eval_steps: 1000
save_steps: 1000
logging_steps: 50
