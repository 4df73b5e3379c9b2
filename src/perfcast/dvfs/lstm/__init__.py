"""gpuPTXModel's network: an LSTM over instruction codes, and a head for each ratio."""
