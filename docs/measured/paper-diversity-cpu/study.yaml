task:
  name: stream_copy
  context_length: 256
  copy_length: 10
  symbols: 128
  stream_tokens: 10000000
  test_pairs: own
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
  steps: 3000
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
  distances: 0-5
  log_with: null
eval:
  distances: 1-120
  examples: 32
  seed: 0
dataset: null
sweep:
  train.distances:
  - 0-5
  - 0-10
  - 0-20
  - 0-30
  - 0-50
  model.encoding:
  - alibi
  - rope
  seed:
  - 0
