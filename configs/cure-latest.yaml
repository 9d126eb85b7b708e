# The latest value of a repeated key, at any distance: two local layers under `latest`, beside its controls.
# It was chosen on distances up to 256, with other seeds and other test rows than these.
task: {name: keyed_copy, stale: 3, decoys: 7, layout: end, filler: mixed, context_length: 4128}
model: {encoding: rope/rope/latest, num_hidden_layers: 3, intermediate_size: 128, window: [8, 8, 0]}
train:
  distances: 15-25
  task: {stale: 2, decoys: 3, layout: single}
  context_length: 96
  steps: 4000
  batch_size: 16
  optimizer: soap
  attention_noise: 4
eval: {distances: [0, 20, 50, 256, 1000, 4000], tuned_on: 0-256, examples: 200, seed: 8}
variants:
  cure: {sweep.seed: [30, 31, 32]}
  no-discount: {model.encoding_options.latest.discount: 0}
  no-warm-up: {model.encoding_options.latest.warm_up: false, sweep.seed: [30, 31, 32]}
  no-noise: {train.attention_noise: 0}
  cure-keyed: {model: {encoding: rope/rope/none, convolution: [8, 8, 0]}, train.attention_noise: 3}
  forgetting: {model.encoding: rope/rope/forgetting, train: {attention_noise: 3, gate_penalty: 4e-4}}
  stick_breaking: {model.encoding: rope/rope/stick_breaking, train.attention_noise: 0}
  threshold: {model.encoding: rope/rope/threshold, train.attention_noise: 1}
sweep:
  seed: [30]
