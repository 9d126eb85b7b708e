task:
  name: keyed_copy
  context_length: 4096
  copy_length: 5
  symbols: 16
  filler: mixed
  layout: single
  unique_keys: true
model:
  positions: sequential
  hidden_size: 64
  num_hidden_layers: 3
train:
  steps: 2000
  batch_size: 16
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
  distances: 15-25
  context_length: 80
  log_with: null
eval:
  distances:
  - 0
  - 20
  - 50
  - 100
  - 200
  - 1000
  - largest
  tuned_on: 0-100
  examples: 64
  seed: 6
dataset: null
variants:
  cure:
    model.encoding: rope/rope/none
    model.window:
    - 8
    - 8
    - 0
    model.convolution:
    - 8
    - 8
    - 0
    model.intermediate_size: 128
    train.attention_noise: 3
  one-distance:
    model.encoding: rope/rope/none
    model.window:
    - 8
    - 8
    - 0
    model.convolution:
    - 8
    - 8
    - 0
    model.intermediate_size: 128
    train.attention_noise: 3
    train.distances: 20
  no-noise:
    model.encoding: rope/rope/none
    model.window:
    - 8
    - 8
    - 0
    model.convolution:
    - 8
    - 8
    - 0
    model.intermediate_size: 128
  no-convolution:
    model.encoding: rope/rope/none
    model.window:
    - 8
    - 8
    - 0
    model.intermediate_size: 128
    train.attention_noise: 3
  global-rope:
    model.encoding: rope
    model.window:
    - 8
    - 8
    - 0
    model.convolution:
    - 8
    - 8
    - 0
    model.intermediate_size: 128
    train.attention_noise: 3
    sweep.seed:
    - 20
  forgetting:
    model.encoding: forgetting
    model.intermediate_size: 128
    train.gate_penalty: 0.0004
    train.attention_noise: 5
    sweep.seed:
    - 20
  llama:
    model.architecture: llama
    model.num_attention_heads: 4
    model.intermediate_size: 88
    model.initializer_range: 0.08
    sweep.seed:
    - 20
  mamba2:
    model.architecture: mamba2
    model.num_heads: 4
    model.head_dim: 32
    model.state_size: 32
    model.n_groups: 1
    model.chunk_size: 16
    sweep.seed:
    - 20
sweep:
  seed:
  - 20
  - 21
  - 22
