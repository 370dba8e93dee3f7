# The Python libraries that define the right answers, and the test runner. ./dev test installs them in
# .deps/reference, apart from the build's, so that their protobuf does not hold back its gRPC.
channels:
  - conda-forge
dependencies:
  - numpy=2.5.4
  - pillow=12.3.0
  - pip=26.2.1
  - python=3.12
  - pytorch-cpu=2.13.0
  - torchvision=0.28.0=cpu*
  - pip:
      - diffusers==0.43.0
      - grpcio==1.86.1
      - grpcio-health-checking==1.86.0
      - grpcio-reflection==1.86.0
      - grpcio-tools==1.86.0
      - hatchling==1.33.0
      - huggingface-hub==1.33.0
      - kubernetes-validate==1.37.0
      - langchain-openai==1.7.4
      - llama-index-embeddings-text-embeddings-inference==0.6.0
      - llama-index-postprocessor-tei-rerank==0.6.0
      - onnxruntime==1.32.0
      - openai==3.51.0
      - pandas==3.1.2
      - playwright==1.66.1
      - prometheus-client==0.27.0
      - pyarrow==27.0.0
      - pytest==9.2.0
      - pytest-xdist==3.9.0
      - safetensors==0.8.0
      - sentence-transformers==6.0.1
      - sentencepiece==0.2.3
      - tokenizers==0.23.3
      - tqdm==4.70.2
      - transformers==5.17.0
      - tritonclient==2.75.0
