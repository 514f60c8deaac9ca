# The BDP-VAE paper's size, for LJSpeech on a GPU. It has not been run at full size.
network:
  blocks: transformer
  width: 256
  kernel: 9
  encoder_layers: 4
  decoder_layers: 4
  encoder_dropout: 0.2
  decoder_dropout: 0.2
  postnet_width: 512
  postnet_layers: 5
batch_seconds: 300
optim: adam
adam_beta1: 0.9
adam_beta2: 0.98
weight_decay: 0
learning_rate: 1.25e-4
warmup_steps: 4000
final_learning_rate: 1.0e-5
max_grad_norm: 1.0
max_steps: 300000
torch_compile: gpu
eval_steps: 5000
save_steps: 5000
logging_steps: 100
