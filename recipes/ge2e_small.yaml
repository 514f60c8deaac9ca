# GE2E on a small ECAPA-TDNN, for a few hundred speakers on two CPU cores. Give --noise_data and --rir_data.
encoder: ecapa_small
max_steps: 3000
speakers_per_batch: 64
utterances_per_speaker: 2
min_crop_seconds: 0.75
max_crop_seconds: 0.75
shuffle_window: 4096
features: {normalize: level, window_ms: 32}
speeds: [0.9, 1.0, 1.1]
noise: {share: 0.5, room_share: 0.5, babble_share: 0.2, synthetic_rooms: 200}
masks: {bands: 2, band_width: 10, spans: 0, colour: 0.25}
optim: muon
learning_rate: 5.0e-3
lr_scheduler_type: linear
warmup_steps: 0.03
weight_decay: 0.2
average_share: 0.1
audio_cache_gb: 4
eval_steps: 1000
save_steps: 1000
logging_steps: 50
