# wandb sweep docs/sweep.yaml, and then the `wandb agent` command that it prints.
program: train_asr.py
method: bayes
metric: {name: eval/dev/wer, goal: minimize}
parameters:
  learning_rate: {distribution: log_uniform_values, min: 0.001, max: 0.01}
  dropout: {values: [0.0, 0.1, 0.2]}
  masks.spans: {values: [8, 16, 24]}
  loss.consistency: {values: [0.0, 0.2, 0.4]}
command:
  - accelerate
  - launch
  - ${program}
  - --config=asr_consistency
  - --train_data=train.jsonl
  - --eval_data=dev=dev.jsonl
  - --output_dir=runs/sweep
  - ${args}
