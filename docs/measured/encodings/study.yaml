task:
  context_length: 256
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
  steps: 1400
  batch_size: 4
  optimizer: soap
  learning_rate: 0.003
  warmup_steps: 50
  decay_fraction: 0.2
  weight_decay: 0.01
  max_grad_norm: 1
  gradient_accumulation: 1
  precision: auto
  compile: auto
  checkpoint_every: 500
  distances: 15-25
  log_with: null
eval:
  distances:
  - 0
  - 2
  - 5-30:5
  - 40-60:10
  - 80-220:20
  - largest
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
  forgetting:
    model.encoding: forgetting
  hard_alibi:
    model.encoding: hard_alibi
  sinusoidal:
    model.encoding: sinusoidal
    sweep.task.name:
    - full_copy
    sweep.seed:
    - 0
  learned:
    model.encoding: learned
    sweep.task.name:
    - full_copy
    sweep.seed:
    - 0
  rope+randomized:
    model.encoding: rope
    model.positions: randomized
    sweep.task.name:
    - full_copy
    sweep.seed:
    - 0
  t5:
    model.encoding: t5
    sweep.task.name:
    - full_copy
    sweep.seed:
    - 0
  relative:
    model.encoding: relative
    sweep.task.name:
    - full_copy
    sweep.seed:
    - 0
  fire:
    model.encoding: fire
    sweep.task.name:
    - full_copy
    sweep.seed:
    - 0
  stick_breaking:
    model.encoding: stick_breaking
    sweep.task.name:
    - full_copy
    sweep.seed:
    - 0
  cope:
    model.encoding: cope
    sweep.task.name:
    - full_copy
    sweep.seed:
    - 0
  path:
    model.encoding: path
    sweep.task.name:
    - full_copy
    sweep.seed:
    - 0
sweep:
  task.name:
  - full_copy
  - selective_copy
  seed:
  - 0
  - 1
  - 2
