"""Benchmarks of whole servers, through gRPC, on constructed checkpoints."""
