task:
  name: stored_reverse
  context_length: 32
  copy_length: 2
  symbols: 16
  filler: blank
  layout: packed
model:
  encoding: stored_decay
  positions: sequential
  hidden_size: 16
  num_hidden_layers: 2
  num_attention_heads: 2
  norm: pre
  scale_embeddings: false
  hidden_act: gelu
  dropout: 0
  initializer_range: 0.08
train:
  steps: 4
  batch_size: 4
  optimizer: adamw
  learning_rate: 0.003
  warmup_steps: 50
  decay_fraction: 0.3
  weight_decay: 0.01
  max_grad_norm: 1
  gradient_accumulation: 1
  precision: auto
  compile: auto
  checkpoint_every: 500
  distances: 2-4
  log_with: null
eval:
  distances:
  - 0
  - 3
  - 9
  examples: 5
  seed: 0
seed: 0
dataset: null
plugins:
- plugins/stored_idea.py
