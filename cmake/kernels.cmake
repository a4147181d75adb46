# The hand-written kernels, built once for each instruction set of the target CPU.

file(GLOB kernel_sources CONFIGURE_DEPENDS src/runtime/kernels/*.c)

# An object library that exports stepc_kernels_<name>. Further arguments are compiler flags.
function(stepc_kernel_build name)
  add_library(stepc_kernels_${name} OBJECT EXCLUDE_FROM_ALL ${kernel_sources})
  target_compile_definitions(stepc_kernels_${name} PRIVATE STEPC_SET=${name})
  target_compile_options(stepc_kernels_${name} PRIVATE -ffp-contract=fast ${ARGN})
endfunction()

set(kernel_sets baseline)
stepc_kernel_build(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  list(APPEND kernel_sets avx2 avx512)
  stepc_kernel_build(avx2 -mavx2 -mfma -mf16c)
  stepc_kernel_build(avx512 -mavx512f -mavx512dq -mavx512bw -mavx512vl -mavx2 -mfma -mf16c)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  list(APPEND kernel_sets neon)
  stepc_kernel_build(neon)
endif()

set(STEPC_KERNEL_OBJECTS)
foreach(name ${kernel_sets})
  list(APPEND STEPC_KERNEL_OBJECTS $<TARGET_OBJECTS:stepc_kernels_${name}>)
endforeach()

# For tests: the block shapes of AVX-512 in instructions that any CPU has.
stepc_kernel_build(wide -DSTEPC_LANES=16 -DSTEPC_REGISTERS=32 -Wno-psabi)
