# The yardstick of bench/compare.py.

add_executable(fma_peak bench/fma_peak.c)
target_compile_options(fma_peak PRIVATE -O2 -ffp-contract=fast)
target_link_libraries(fma_peak PRIVATE stepc_static)
