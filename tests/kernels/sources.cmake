target_sources(kernels_test PRIVATE cache_test.cc pictures_test.cc)
