cmake_minimum_required(VERSION 3.20)
project(user C)

find_package(FuselineKernels 0.1 REQUIRED)
add_executable(user user.c)
target_link_libraries(user PRIVATE Fuseline::kernels)
target_compile_options(user PRIVATE -std=c99 -pedantic -Wall -Werror)
