task:
  name: full_copy
  context_length: 64
  copy_length: 4
  symbols: 16
  filler: blank
  layout: packed
model:
  positions: sequential
  hidden_size: 64
  num_hidden_layers: 4
  num_attention_heads: 4
  intermediate_size: 128
  norm: pre
  scale_embeddings: false
  hidden_act: gelu
  dropout: 0
  initializer_range: 0.08
train:
  steps: 1800
  batch_size: 16
  optimizer: adamw
  learning_rate: 0.001
  warmup_steps: 50
  decay_fraction: 0.3
  weight_decay: 0.01
  max_grad_norm: 1
  gradient_accumulation: 1
  precision: auto
  compile: auto
  checkpoint_every: 500
  distances: 6-12
  log_with: null
eval:
  distances: all
  examples: 128
  seed: 0
dataset: null
variants:
  none:
    model.encoding: none
  rope:
    model.encoding: rope
  alibi:
    model.encoding: alibi
  rope+skip:
    model.encoding: rope
    model.positions: skip
sweep:
  seed:
  - 0
  - 1
  - 2
