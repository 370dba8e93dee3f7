target_sources(fuseline_kernels PRIVATE cache_rules.cc)
