"""What the engines that spread a run over workers have in common."""
