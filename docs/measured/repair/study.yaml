task:
  context_length: 1024
  probe: key_value
model:
  pretrained: HuggingFaceTB/SmolLM2-135M
  lora: 8
  dtype: float32
  revision: null
  trust_remote_code: false
  positions: sequential
train:
  steps: 40
  batch_size: 1
  optimizer: adamw
  learning_rate: 0.0003
  warmup_steps: 5
  decay_fraction: 0.3
  weight_decay: 0
  max_grad_norm: 1
  gradient_accumulation: 1
  precision: bf16
  compile: auto
  checkpoint_every: 10
  context_length: 256
  rows: decoys
  log_with: null
eval:
  examples: 12
  seed: 2
dataset: null
variants:
  base:
    train.steps: 0
    sweep.seed:
    - 0
  near-only:
    train.rows: near
  decoys: {}
  decoys+skips:
    model.positions: skip
    model.position_options.max_jump: 1024
    model.position_options.max_position: 4096
  full-length:
    train.context_length: 1024
    train.steps: 10
    train.warmup_steps: 2
sweep:
  task.probe:
  - key_value
  - code
  seed:
  - 0
  - 1
  - 2
