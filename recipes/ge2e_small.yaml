encoder: ecapa_small
features: {normalize: level}
optim: muon
max_steps: 1500
learning_rate: 5.0e-3
warmup_steps: 0.05
weight_decay: 0.1
speakers_per_batch: 32
utterances_per_speaker: 2
min_crop_seconds: 1.5
max_crop_seconds: 1.5
speeds: [0.8, 0.9, 1.0, 1.1, 1.2]
shuffle_window: 4096
audio_cache_gb: 4
eval_steps: 1000
save_steps: 1000
logging_steps: 50
