find_package(JPEG REQUIRED)
find_package(PNG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(preprocess_libraries REQUIRED IMPORTED_TARGET libexif libutf8proc libwebp libwebpdemux oniguruma)

fuseline_library(preprocess
  codecs/encoders.cc
  codecs/jpeg.cc
  codecs/jpeg_scan.cc
  codecs/orientation.cc
  codecs/plain_jpeg.cc
  codecs/png.cc
  codecs/webp.cc
  image.cc
  text/added_tokens.cc
  text/auto_tokenizer.cc
  text/bpe.cc
  text/char_map.cc
  text/cutter.cc
  text/decoder.cc
  text/folder.cc
  text/json.cc
  text/model_json.cc
  text/normal_forms.cc
  text/normalizer.cc
  text/pattern.cc
  text/pipeline.cc
  text/pre_tokenizer.cc
  text/replacements.cc
  text/respelling.cc
  text/sentencepiece.cc
  text/special_tokens.cc
  text/split.cc
  text/tokenizer_class.cc
  text/tokenizer_json.cc
  text/unicode.cc
  text/unigram.cc
  text/unigram_classes.cc
  text/vocabulary.cc
  text/word_piece.cc
  text_stream.cc
  tokenizer.cc
)
# One translation unit, so that the JSON library and the standard headers are compiled once.
set_target_properties(fuseline_preprocess PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_link_libraries(fuseline_preprocess
  PUBLIC fuseline_base
  PRIVATE JPEG::JPEG PNG::PNG nlohmann_json::nlohmann_json PkgConfig::preprocess_libraries
)

add_executable(tokenizer_bench ${PROJECT_SOURCE_DIR}/bench/tokenizer_bench.cc)
target_link_libraries(tokenizer_bench PRIVATE fuseline_preprocess)
