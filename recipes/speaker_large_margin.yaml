# A last stage on long crops with a wide margin: give --init_from MODEL and the same --train_data, and a new
# --output_dir. It has not been run at full size.
encoder: ecapa512
crop_seconds: 6
per_device_train_batch_size: 64
speeds: [1.0]
masks: {bands: 0, spans: 0}
loss: {kind: angular, margin: 0.5, scale: 32, sub_centres: 3}  # as many sub-centres as the first stage had
optim: sgd
learning_rate: 1.0e-4
final_learning_rate: 2.5e-5
weight_decay: 1.0e-4
num_train_epochs: 5
warmup_steps: 0.2
torch_compile: gpu
eval_steps: 2000
save_steps: 2000
logging_steps: 100
