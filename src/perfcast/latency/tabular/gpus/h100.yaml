name: NVIDIA H100 80GB HBM3
peak_tflops: {float32: 66.908, float16: 989, bfloat16: 989, int8: 1979}
bandwidth_gb_s: 3430
multiprocessors: 132
cache_mb: 50
