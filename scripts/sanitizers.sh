# ./dev sanitize and ./dev fuzz. See docs/testing.md. Sourced by ./dev.

fuzz_targets=(weight_file tokenizer_files tokenizer_text request jpeg)
# Those that need only a tiny model and little arithmetic, since the reference back end is all that there is.
sanitized_tests=(soak)

# build_instrumented SANITIZER TARGET...: in a folder beside the usual build, with the Clang that the linters
# bring and the standard library of GCC. oneDNN, CUDA and libcurl are not instrumented, and are left out.
build_instrumented() {
  local build=$build-$1 prefix=$deps/build cuda_architectures='' system=x86_64-conda-linux-gnu
  install_environment build
  install_environment lint
  locked "$build/.lock" run_cmake -G Ninja -DFUSELINE_SANITIZER="$1" -DFUSELINE_CPU=OFF -DFUSELINE_DOWNLOADS=OFF \
    -DCMAKE_CXX_COMPILER="$deps/lint/bin/clang++-22" -DCMAKE_CXX_COMPILER_LAUNCHER= \
    -DCMAKE_CXX_FLAGS="--target=$system --gcc-toolchain=$prefix --sysroot=$prefix/$system/sysroot" \
    -DCMAKE_EXE_LINKER_FLAGS="-L$prefix/lib -Wl,-rpath,$prefix/lib"
  run_ninja "${@:2}"
}

# with_sanitizers OPTIONS COMMAND...
with_sanitizers() {
  local common="allow_addr2line=1 $1" # Reports have lines if PATH has llvm-symbolizer or addr2line.
  # Protobuf's headers mark the spare room in a list, which its uninstrumented library then fills.
  ASAN_OPTIONS="$common detect_container_overflow=0 check_initialization_order=1" \
    UBSAN_OPTIONS="$common print_stacktrace=1" TSAN_OPTIONS="$common halt_on_error=1" with_toolchain "${@:2}"
}

# run_test_programs SANITIZER PROGRAM...
run_test_programs() {
  local program status=0
  for program in "${@:2}"; do
    say "$program under the $1 sanitizer"
    FUSELINE_TEST_CASES=10 with_sanitizers '' timeout 900 "$build-$1/bin/$program" --gtest_brief=1 || status=1
  done
  return "$status"
}

sanitize_thread() {
  local programs=(base_test scheduler_test engine_test)
  build_instrumented thread "${programs[@]}"
  run_test_programs thread "${programs[@]}" || failed+=(thread)
}

sanitize_address() {
  local programs=(scheduler_test engine_test) reports=$build-address/reports status=0
  build_instrumented address fuseline soak_client "${programs[@]}"
  install_environment reference
  run_test_programs address "${programs[@]}" || status=1
  # Reports go to files, as a test may expect its server to fail, or never look at how it ended.
  rm -rf "$reports" && mkdir "$reports"
  FUSELINE_BIN_DIR=$build-address/bin FUSELINE_TEST_SANITIZED=1 with_sanitizers "log_path='$reports/report'" \
    in_environment reference python -m pytest "${sanitized_tests[@]/#/$root/tests/}" || status=1
  if cat "$reports"/* 2>/dev/null >&2; then status=1; fi
  ((status == 0)) || failed+=(address)
}

command_sanitize() {
  local name failed=()
  (($#)) || set -- address thread
  for name in "$@"; do
    [[ $name == address || $name == thread ]] || die "there is no sanitizer \"$name\"; use address or thread"
  done
  for name in "$@"; do "sanitize_$name"; done
  ((${#failed[@]} == 0)) || die "some tests failed under these sanitizers: ${failed[*]}; see above"
}

command_fuzz() {
  local argument target folder targets=() flags=()
  for argument in "$@"; do
    if [[ $argument == -* ]]; then
      flags+=("$argument")
    elif [[ " ${fuzz_targets[*]} " == *" $argument "* ]]; then
      targets+=("$argument")
    else
      die "there is no fuzz target \"$argument\"; use any of: ${fuzz_targets[*]}"
    fi
  done
  ((${#targets[@]})) || targets=("${fuzz_targets[@]}")
  build_instrumented fuzzer fuzzer
  for target in "${targets[@]}"; do
    folder=$build-fuzzer/corpus/$target
    with_sanitizers '' "$build-fuzzer/bin/fuzzer" "$target" "$folder" -artifact_prefix="$folder-" \
      -max_total_time=600 -timeout=20 -print_final_stats=1 -print_funcs=0 "${flags[@]}" ||
      die "$target failed; $build-fuzzer/bin/fuzzer $target FILE runs the input above again"
  done
}
