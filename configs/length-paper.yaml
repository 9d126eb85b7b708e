# Ruoss et al.'s whole benchmark: 4,950 runs, for a cluster of GPUs. Time it first, with --dry-run.
model:
  hidden_size: 64
  num_hidden_layers: 5
  num_attention_heads: 8
  norm: post
  hidden_act: relu
  dropout: 0.1
  scale_embeddings: true
train:
  lengths: 1-40
  steps: 2000000
  batch_size: 128
  warmup_steps: 0
  decay_fraction: 0
  weight_decay: 0
  checkpoint_every: 20000
eval: {lengths: 1-500, examples: 512}
variants:
  none: {model.encoding: none}
  sinusoidal: {model.encoding: sinusoidal}
  sinusoidal+randomized: {model.encoding: sinusoidal, model.positions: randomized}
  learned: {model.encoding: learned}
  learned+randomized: {model.encoding: learned, model.positions: randomized}
  relative: {model.encoding: relative}
  relative+randomized: {model.encoding: relative, model.positions: randomized}
  rope: {model.encoding: rope}
  rope+randomized: {model.encoding: rope, model.positions: randomized}
  alibi: {model.encoding: alibi}
  alibi+randomized: {model.encoding: alibi, model.positions: randomized}
sweep:
  task.name:
    - even_pairs
    - parity_check
    - cycle_navigation
    - modular_arithmetic
    - stack_manipulation
    - reverse_string
    - modular_arithmetic_brackets
    - solve_equation
    - duplicate_string
    - missing_duplicate_string
    - odds_first
    - binary_addition
    - binary_multiplication
    - compute_sqrt
    - bucket_sort
  train.learning_rate: [1e-4, 3e-4, 5e-4]
  seed: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
