"""Reading PTX: its statements, what they add up to, and gpuPTXModel's encoding of them."""
