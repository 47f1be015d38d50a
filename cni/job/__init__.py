"""What a training job is told of its devices: settings for NCCL and UCX, and a list in JSON."""
