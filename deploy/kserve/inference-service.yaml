# An example. Calls name the model "minilm".
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: minilm
spec:
  predictor:
    model:
      runtime: fuseline
      modelFormat: {name: huggingface}
      protocolVersion: grpc-v2
      storageUri: hf://sentence-transformers/all-MiniLM-L6-v2
