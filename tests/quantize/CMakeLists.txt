fuseline_test(quantize
  SOURCES measure_test.cc own_samples_test.cc plan_test.cc search_test.cc
  LIBRARIES fuseline_quantize tiny_models
)
