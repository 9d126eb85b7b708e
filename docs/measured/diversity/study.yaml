task:
  name: full_copy
  context_length: 128
  copy_length: 4
  symbols: 16
  filler: blank
  layout: packed
model:
  positions: sequential
  hidden_size: 64
  num_hidden_layers: 2
  num_attention_heads: 4
  intermediate_size: 128
  norm: pre
  scale_embeddings: false
  hidden_act: gelu
  dropout: 0
  initializer_range: 0.08
train:
  steps: 600
  batch_size: 4
  optimizer: soap
  learning_rate: 0.003
  warmup_steps: 50
  decay_fraction: 0.3
  weight_decay: 0.01
  max_grad_norm: 1
  gradient_accumulation: 1
  precision: auto
  compile: auto
  checkpoint_every: 500
  log_with: null
eval:
  distances: 0-116:2
  examples: 64
  seed: 0
dataset: null
sweep:
  model.encoding:
  - rope
  - alibi
  - hard_alibi
  train.distances:
  - 30
  - 28-32
  - 22-38
  - 6-55
  - 6-54:12
  seed:
  - 0
  - 1
  - 2
