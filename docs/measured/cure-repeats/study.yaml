task:
  name: keyed_copy
  context_length: 256
  copy_length: 5
  symbols: 16
  filler: mixed
  layout: packed
model:
  encoding: rope/rope/forgetting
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
  window:
  - 8
  - 8
  - 0
  convolution:
  - 8
  - 8
  - 0
train:
  steps: 3500
  batch_size: 4
  optimizer: soap
  learning_rate: 0.003
  warmup_steps: 50
  decay_fraction: 0.3
  weight_decay: 0.01
  max_grad_norm: 1
  gate_penalty: 0.0004
  attention_noise: 3
  gradient_accumulation: 1
  precision: auto
  compile: auto
  checkpoint_every: 500
  distances: 15-25
  log_with: null
eval:
  distances:
  - 1
  - 5
  - 10
  - 20
  - 30
  - 50
  - 75
  - 100
  - 150
  - 200
  tuned_on: 0-100
  examples: 128
  seed: 7
seed: 21
dataset: null
variants:
  unique:
    task.unique_keys: true
  repeated: {}
