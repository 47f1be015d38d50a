"""GPUs: NVIDIA through NVML, AMD through KFD, Intel and others through DRM."""

DRIVER = "gpu.drayard.io"
