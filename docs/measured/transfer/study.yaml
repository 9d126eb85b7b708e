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
  steps: 1200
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
  distances: 10-12
  log_with: null
eval:
  distances: 0-116:2
  examples: 128
  seed: 0
dataset: null
variants:
  alone:
    train.batch_size: 2
  near:
    train.batch_size: 4
    train.mix.selective_copy: 16-26
  far:
    train.batch_size: 4
    train.mix.selective_copy: 60-70
sweep:
  model.encoding:
  - rope
  - alibi
  seed:
  - 0
  - 1
  - 2
