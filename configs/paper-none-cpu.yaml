# Can a CPU-sized model with no encoding learn `stream_copy`? The CPU size of paper-encodings, made deeper, wider and longer.
task: {name: stream_copy, context_length: 256, copy_length: 10, symbols: 128, stream_tokens: 10000000}
model: {encoding: none, hidden_size: 64, intermediate_size: 128, num_attention_heads: 4, num_hidden_layers: 4}
train: {distances: 15-25, steps: 5000, batch_size: 4, optimizer: soap, learning_rate: 3e-3}
eval: {distances: 1-120, examples: 32}
variants:
  deep-long: {model.num_hidden_layers: 8, train.steps: 8000}
  wide: {model: {hidden_size: 128, intermediate_size: 256}}
