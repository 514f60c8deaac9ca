# A 0.7M-parameter QuartzNet for an hour or so of speech, in under ten minutes on two CPU cores.
model: small
max_steps: 5000
batch_seconds: 40
learning_rate: 5.0e-3
warmup_steps: 0.05
weight_decay: 0.1
speeds: [0.85, 0.9, 0.95, 1.0, 1.05, 1.1, 1.15]
masks: {bands: 2, band_width: 15, spans: 4, span_width: 25, span_share: 0.08}
audio_cache_gb: 4
eval_steps: 1000
save_steps: 1000
logging_steps: 50
