"""The tables and figures of stream tasks, laid out like those of Nevermann and Gros (arXiv 2609.11913)."""
