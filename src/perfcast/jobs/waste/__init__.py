"""Who holds nodes and GPUs without using them."""
