# FastConformer-CTC Large, for LibriSpeech or more on GPUs. It has not been run at full size.
model: fastconformer
dropout: 0.1
word_pieces: 1024  # at 12.5 frames a second, characters would not fit
features: {mels: 80, window_ms: 25, normalize: mean_std}
masks: {bands: 2, band_width: 27, spans: 10, span_width: 100, span_share: 0.05}
optim: adamw
learning_rate: 1.0e-3
weight_decay: 1.0e-3
warmup_steps: 15000
num_train_epochs: 200
batch_seconds: 600
ema_decay: 0.999
torch_compile: gpu
eval_steps: 5000
save_steps: 5000
logging_steps: 100
