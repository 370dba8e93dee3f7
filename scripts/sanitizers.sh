# ./dev sanitize and ./dev fuzz. See docs/testing.md. Sourced by ./dev.

fuzz_targets=(weight_file tokenizer_files tokenizer_text request jpeg)
# Those that need only a tiny model and little arithmetic, since the reference back end is all that there is.
sanitized_tests=(
  soak
  e2e/faults_test.py::test_a_{device_error_fails_its_calls_turns_health_off,stuck_batch_fails_every_call}_and_exits
  e2e/faults_test.py::test_a_{batch_that_sticks_during_a_stop_ends_it,leaving_server_serves_but_is_not_ready}
  e2e/faults_test.py::test_a_fault_ends_a_stream_of_tokens
  e2e/grpc_streams_test.py::test_every_method_but_the_probes_needs_the_key
  e2e/limits_test.py::test_{streams,json_depth,http_bodies_share_a_budget_in_which_small_ones_still_fit}
  e2e/limits_test.py::test_connections_of_both_ports_share_one_limit
  e2e/limits_test.py::test_{a_body_that_trickles_is,clients_that_fall_silent_are}_dropped
  e2e/limits_test.py::test_grpc_calls_whose_clients_stall_are_ended_and_then_their_connections
  e2e/security_test.py::test_{both_ports_take_grpc_under_tls,a_hello_that_comes_in_pieces_reaches_grpc}
  e2e/security_test.py::test_plain_clients_are_told_to_use_tls_but_probes_are_answered
  e2e/security_test.py::test_mutual_tls_lets_in_only_the_named_authoritys_clients
  e2e/security_test.py::test_a_renewed_certificate_is_taken_and_a_broken_one_is_not
)
# The one that is left out is a minute of arithmetic on one thread, whose code others run too.
tests=-ResizeRows.TurningAfterwardsGivesTheBytesOfTurningFirst

# build_instrumented SANITIZER TARGET...: in a folder beside the usual build, with the Clang that the linters
# bring and the standard library of GCC. oneDNN, CUDA and libcurl are not instrumented, and are left out.
build_instrumented() {
  local build=$build-$1 prefix=$deps/build cuda_architectures='' hip_architectures='' system=x86_64-conda-linux-gnu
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
    UBSAN_OPTIONS="$common print_stacktrace=1" \
    TSAN_OPTIONS="$common halt_on_error=1 suppressions='$root/tests/thread_suppressions.txt'" with_toolchain "${@:2}"
}

# run_test_programs SANITIZER PROGRAM...
run_test_programs() {
  local program status=0
  for program in "${@:2}"; do
    say "$program under the $1 sanitizer"
    FUSELINE_TEST_CASES=10 with_sanitizers '' timeout 900 "$build-$1/bin/$program" --gtest_brief=1 \
      --gtest_filter="$tests" || status=1
  done
  return "$status"
}

sanitize_thread() {
  local programs=(base_test scheduler_test engine_test)
  build_instrumented thread "${programs[@]}" wave32_test wave64_test
  run_test_programs thread "${programs[@]}" || failed+=(thread)
  # Whole decoders are slow, and have no kernel that the other cases lack. The pipe only runs both at once.
  local tests='*small_*:-*generate_t5*'
  run_test_programs thread wave32_test >&2 | run_test_programs thread wave64_test || failed+=('thread (emulated GPU)')
  [[ $(FUSELINE_EMULATED_FAULT=barrier tests='*/small_vit' run_test_programs thread wave64_test 2>&1) == *'data race'* ]] ||
    failed+=('thread (it missed a planted race)')
}

sanitize_address() {
  local programs=(scheduler_test engine_test) reports=$build-address/reports status=0
  build_instrumented address fuseline faulty_server soak_client "${programs[@]}"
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
