"""One file for each command. It wires the other folders together, and its function is what the package exports."""
