# QuartzNet 5x5 on mixed corpora and GPUs: word pieces, Ranger, a rate cut on plateaus, and masks that grow.
# Give --eval_data, and --unlabeled_data for UDA. It has not been run at full size.
model: 5x5
word_pieces: 1024
optim: ranger
learning_rate: 2.0e-3
adam_beta1: 0.95
adam_beta2: 0.999
weight_decay: 1.0e-3
lr_scheduler_type: plateau
warmup_steps: 1000
final_learning_rate: 1.0e-5
num_train_epochs: 100
batch_seconds: 500
loss: {focal_gamma: 0.5, uda: 0.5, uda_temperature: 0.4}
masks: {bands: 2, band_width: 15, spans: 2, span_width: 55, span_share: 0.2, patches: 5}
masks_warmup: 0.3
watch_steps: 2000
eval_steps: 2000
save_steps: 2000
logging_steps: 50
