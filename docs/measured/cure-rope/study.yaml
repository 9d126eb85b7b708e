task:
  name: full_copy
  context_length: 256
  copy_length: 5
  symbols: 16
  layout: packed
model:
  encoding: rope
  positions: sequential
  hidden_size: 64
  num_hidden_layers: 3
  num_attention_heads: 4
  intermediate_size: 128
  norm: pre
  scale_embeddings: false
  hidden_act: gelu
  dropout: 0
  initializer_range: 0.08
train:
  steps: 10000
  batch_size: 4
  optimizer: soap
  learning_rate: 0.003
  warmup_steps: 50
  decay_fraction: 0.3
  weight_decay: 0.01
  max_grad_norm: 1
  entropy_penalty: 0.02
  gradient_accumulation: 1
  precision: auto
  compile: auto
  checkpoint_every: 500
  distances: 15-25
  filler: mixed
  log_with: null
eval:
  distances:
  - 0-15
  - 20-235:5
  - largest
  tuned_on: 0-100
  examples: 128
  seed: 5
dataset: null
variants:
  zigzag:
    model.positions: zigzag
    sweep.task.name:
    - full_copy
    - selective_copy
  no-zigzag: {}
sweep:
  task.filler:
  - blank
  - noise
  seed:
  - 13
  - 14
  - 15
