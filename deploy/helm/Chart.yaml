apiVersion: v2
name: fuseline
description: An inference server for embedding, reranking, classification and tagging models
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
