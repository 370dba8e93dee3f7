# With compose.yaml, serves on an NVIDIA GPU. The machine needs NVIDIA's Container Toolkit.
services:
  fuseline:
    image: fuseline:cuda
    build: {target: cuda}
    environment:
      FUSELINE_DEVICE: cuda
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]
