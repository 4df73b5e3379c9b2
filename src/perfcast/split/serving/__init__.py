"""Running stages over the Open Inference Protocol."""
