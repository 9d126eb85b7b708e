"""Where models run: the processes of a launch, and loading with transformers."""
