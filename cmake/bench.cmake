# The yardstick of the benchmarks, and those of deep stacks and of single kernels.

add_executable(fma_peak bench/fma_peak.c)
target_compile_options(fma_peak PRIVATE -O2 -ffp-contract=fast)
target_link_libraries(fma_peak PRIVATE stepc_static)

add_executable(bench_stack bench/stack.c)
target_link_libraries(bench_stack PRIVATE stepc_static)

add_executable(bench_kernels EXCLUDE_FROM_ALL bench/kernels.c)
target_link_libraries(bench_kernels PRIVATE stepc_static)
