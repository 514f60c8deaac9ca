# A small ECAPA-TDNN for a few hundred speakers, in under 15 minutes on two CPU cores. Give --noise_data and --rir_data.
# With so few speakers the network soon knows them by heart. Short crops and heavy noise hold that off.
encoder: ecapa_small
max_steps: 6000
crop_seconds: 0.75
per_device_train_batch_size: 128
crops_per_speaker: 10
loss: {kind: additive, margin: 0.15, scale: 30, rise_end: 0.3}
features: {normalize: level, window_ms: 32}
speeds: [0.9, 1.0, 1.1]
noise: {share: 0.5, room_share: 0.5, babble_share: 0.2, synthetic_rooms: 200}
masks: {bands: 2, band_width: 10, spans: 0, colour: 0.25}
optim: muon
learning_rate: 5.0e-3
lr_scheduler_type: linear
warmup_steps: 0.03
weight_decay: 0.3
average_share: 0.25
audio_cache_gb: 4
eval_steps: 1000
save_steps: 1000
logging_steps: 50
