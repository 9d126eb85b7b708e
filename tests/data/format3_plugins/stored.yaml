plugins: [stored_idea.py]
task: {name: stored_reverse, context_length: 32, copy_length: 2}
model: {encoding: stored_decay, hidden_size: 16, num_hidden_layers: 2, num_attention_heads: 2}
train: {distances: 2-4, steps: 4, batch_size: 4}
eval: {distances: [0, 3, 9], examples: 5}
