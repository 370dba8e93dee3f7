# The compiler and the libraries that build Fuseline. ./dev installs them in .deps/build.
channels:
  - conda-forge
dependencies:
  # Tools
  - ccache=4.14
  - cmake=4.4.4
  - grpcurl=1.9.3
  - gxx_linux-64=14.4.0
  - ninja=1.13.2
  - pkg-config=0.29.2
  - sysroot_linux-64<=2.34 # The newest glibc that an archive may need.
  # Server
  - cli11=2.7.2
  - libboost-headers=1.91.0
  - libgrpc=1.83.1
  - libprotobuf=7.35.1
  - nlohmann_json=3.12.0
  - prometheus-cpp=1.3.0
  - spdlog=1.17.0
  # Downloads
  - libcurl=8.23.0
  - openssl=3.6.5
  # CPU kernels
  - libhwy=1.4.0
  - onednn=3.13.4=omp*
  # 8-bit plans
  - xxhash=0.8.3
  # Text and images
  - libexif=0.6.26
  - libjpeg-turbo=3.2.0
  - libpng=1.6.59
  - libutf8proc=2.11.3
  - libwebp-base=1.6.0
  - oniguruma=6.9.10
  - zlib=1.3.2
  # Tests
  - gtest=1.18.0
