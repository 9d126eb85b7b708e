# For unique and repeated keys alike: the local layers of `cure-keyed`, under a global one that can forget.
# It is the second try: with windows of 16, the local layers alone reached the band, and keyed recall held only there.
model: {encoding: rope/rope/forgetting, window: [8, 8, 0], convolution: [8, 8, 0], num_hidden_layers: 3, intermediate_size: 128}
train: {distances: 15-25, steps: 3500, batch_size: 4, optimizer: soap, learning_rate: 3e-3, gate_penalty: 4e-4, attention_noise: 3}
task: {name: keyed_copy, filler: mixed, context_length: 256}
eval: {distances: [1, 5, 10, 20, 30, 50, 75, 100, 150, 200], tuned_on: 0-100, examples: 128, seed: 7}
seed: 21
variants:
  unique: {task.unique_keys: true}
  repeated: {}
