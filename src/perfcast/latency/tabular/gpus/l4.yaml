name: NVIDIA L4
peak_tflops: {float32: 31.334, float16: 121, bfloat16: 121, int8: 242}
bandwidth_gb_s: 300
multiprocessors: 60
cache_mb: 48
