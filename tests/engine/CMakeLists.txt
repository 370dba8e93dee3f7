find_package(JPEG REQUIRED)
find_package(PNG REQUIRED)

fuseline_test(engine
  SOURCES batch_forecast_test.cc embed_test.cc generate_test.cc images_test.cc labels_test.cc lifecycle_test.cc
    pictures_test.cc rig.cc text_test.cc untried_device_test.cc
  LIBRARIES fuseline_engine tiny_models JPEG::JPEG PNG::PNG
)

add_executable(gpu_jpeg_tool gpu_jpeg_tool.cc)
target_link_libraries(gpu_jpeg_tool PRIVATE fuseline_engine)
