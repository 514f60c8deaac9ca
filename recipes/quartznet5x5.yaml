# QuartzNet 5x5 for LibriSpeech on GPUs, after NVIDIA's recipe: its features, speeds, masks, NovoGrad and EMA.
# It has not been run at full size.
model: 5x5
word_pieces: 0
optim: novograd
adam_beta1: 0.95
adam_beta2: 0.25
ema_decay: 0.999
num_train_epochs: 300
batch_seconds: 500
learning_rate: 0.01
warmup_steps: 0.01
weight_decay: 1.0e-3
features: {mels: 64, window_ms: 20, hop_ms: 10, normalize: mean_std}
speeds: [0.85, 0.9, 0.95, 1.0, 1.05, 1.1, 1.15]
masks: {bands: 2, band_width: 15, spans: 2, span_width: 55, span_share: 0.2}
torch_compile: gpu
eval_steps: 2000
save_steps: 2000
logging_steps: 50
