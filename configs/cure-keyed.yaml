# Keyed recall at any distance: two local layers under a global one with no encoding, beside its controls.
# It was chosen on distances up to 100, with other seeds and other test rows than these.
task: {name: keyed_copy, unique_keys: true, layout: single, filler: mixed, context_length: 4096}
model: {hidden_size: 64, num_hidden_layers: 3}
train: {distances: 15-25, context_length: 80, steps: 2000, batch_size: 16, optimizer: soap, learning_rate: 3e-3}
eval: {distances: [0, 20, 50, 100, 200, 1000, largest], tuned_on: 0-100, examples: 64, seed: 6}
variants:
  cure:
    model: &cure {encoding: rope/rope/none, window: [8, 8, 0], convolution: [8, 8, 0], intermediate_size: 128}
    train.attention_noise: 3
  one-distance: {model: *cure, train.attention_noise: 3, train.distances: 20}
  no-noise: {model: *cure}
  no-convolution:
    model: {encoding: rope/rope/none, window: [8, 8, 0], intermediate_size: 128}
    train.attention_noise: 3
  global-rope:
    model: {encoding: rope, window: [8, 8, 0], convolution: [8, 8, 0], intermediate_size: 128}
    train.attention_noise: 3
    sweep.seed: &exploratory [20]
  forgetting:  # the recipe of `cure`
    model: {encoding: forgetting, intermediate_size: 128}
    train: {gate_penalty: 4e-4, attention_noise: 5}
    sweep.seed: *exploratory
  llama:
    model: {architecture: llama, num_attention_heads: 4, intermediate_size: 88, initializer_range: 0.08}
    sweep.seed: *exploratory
  mamba2:
    model: {architecture: mamba2, num_heads: 4, head_dim: 32, state_size: 32, n_groups: 1, chunk_size: 16}
    sweep.seed: *exploratory
sweep:
  seed: [20, 21, 22]
