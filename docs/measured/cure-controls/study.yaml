task:
  name: full_copy
  context_length: 256
  copy_length: 5
  symbols: 16
  filler: mixed
  layout: packed
model:
  encoding: forgetting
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
  steps: 1500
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
  distances: 15-25
  log_with: null
  gate_penalty: 0.0004
  attention_noise: 5
eval:
  distances:
  - 0-2
  - 5-30:5
  - 40-200:20
  - largest
  tuned_on: 0-100
  examples: 128
  seed: 4
dataset: null
variants:
  keyed:
    task.name: keyed_copy
    train.steps: 3000
  single:
    task.layout: single
  end:
    task.layout: end
  one-distance:
    train.distances: 20
    sweep.task.name:
    - full_copy
    - selective_copy
  blank-only:
    task.filler: blank
  no-penalty:
    train.gate_penalty: 0
  no-attention-noise:
    train.attention_noise: 0
sweep:
  seed:
  - 10
  - 11
  - 12
