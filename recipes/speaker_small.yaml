encoder: ecapa_small
features: {normalize: level}
optim: muon
max_steps: 1500
learning_rate: 5.0e-3
warmup_steps: 0.05
weight_decay: 0.1
crop_seconds: 2
crops_per_speaker: 20
speeds: [0.8, 0.9, 1.0, 1.1, 1.2]
loss: {kind: additive, margin: 0.2, scale: 30, rise_end: 0.3}
audio_cache_gb: 4
eval_steps: 1000
save_steps: 1000
logging_steps: 50
