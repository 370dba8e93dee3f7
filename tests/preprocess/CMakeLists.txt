find_package(JPEG REQUIRED)
find_package(PNG REQUIRED)

fuseline_test(preprocess
  SOURCES
    cutter_test.cc
    image_test.cc
    tokenizer_test.cc
  LIBRARIES fuseline_preprocess JPEG::JPEG PNG::PNG
)

# Lets the Python tests compare the library with transformers and Pillow.
add_executable(preprocess_probe probe.cc)
target_link_libraries(preprocess_probe PRIVATE fuseline_preprocess)
