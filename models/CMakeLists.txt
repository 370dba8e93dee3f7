find_package(nlohmann_json CONFIG REQUIRED)
find_package(ZLIB REQUIRED)

fuseline_library(models
  autoencoder.cc
  bert.cc
  checkpoint.cc
  clip.cc
  config.cc
  dinov2.cc
  distilbert.cc
  embedder.cc
  encoder.cc
  families.cc
  gemma3.cc
  generation_config.cc
  heads.cc
  image_processor.cc
  labels.cc
  links.cc
  model.cc
  modernbert.cc
  mpnet.cc
  patches.cc
  pooling.cc
  positions.cc
  precision.cc
  qwen3.cc
  roberta.cc
  sentence_modules.cc
  shape.cc
  siglip.cc
  t5.cc
  text_rules.cc
  vae.cc
  vit.cc
  vocabulary.cc
  weight_files/pickle.cc
  weight_files/safetensors.cc
  weight_files/torch_file.cc
  weight_files/weight_file.cc
  weight_files/zip.cc
  weights.cc
  yes_or_no.cc
)
target_link_libraries(fuseline_models PUBLIC fuseline_kernels PRIVATE nlohmann_json::nlohmann_json ZLIB::ZLIB)
# Most of these files' compile time goes to the same standard headers.
set_target_properties(fuseline_models PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
