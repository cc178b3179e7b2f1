cmake_minimum_required(VERSION 3.22)
project(shallowfast LANGUAGES C CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
# Link-time optimisation could inline one instruction set's code into another's.
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
find_package(Threads REQUIRED)

# Sets `result` to the path of `file` inside an installed Python distribution.
function(locate_in_distribution result distribution file)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c
            "import importlib.metadata as m; print(m.distribution('${distribution}').locate_file('${file}').as_posix())"
    OUTPUT_VARIABLE path OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  set(${result} "${path}" PARENT_SCOPE)
endfunction()

find_package(xsimd 14.1 CONFIG QUIET)
if(NOT xsimd_FOUND)
  locate_in_distribution(xsimd_headers pythran pythran)
  add_library(xsimd INTERFACE)
  target_include_directories(xsimd SYSTEM INTERFACE "${xsimd_headers}")
endif()

find_package(Eigen3 3.4 CONFIG QUIET)
if(NOT Eigen3_FOUND)
  locate_in_distribution(eigen_prefix cmeel-eigen cmeel.prefix)
  find_package(Eigen3 3.4 CONFIG REQUIRED HINTS "${eigen_prefix}")
endif()

include_directories(csrc)
if(MSVC)
  # Sources are UTF-8, and the bindings can have more sections than a plain object file holds.
  add_compile_options(/utf-8 /bigobj)
else()
  add_compile_options(-Wall -Wextra -fno-math-errno)
endif()

file(GLOB kernel_sources CONFIGURE_DEPENDS csrc/kernels/*.cpp)
file(GLOB_RECURSE portable_sources CONFIGURE_DEPENDS csrc/drivers/*.cpp csrc/bindings/*.cpp)
pybind11_add_module(_core NO_EXTRAS ${portable_sources})
target_link_libraries(_core PRIVATE Threads::Threads xsimd Eigen3::Eigen)
target_compile_definitions(_core PRIVATE EIGEN_MPL2_ONLY)

# Compiles `kernel_sources` once more, for one instruction set.
function(add_instruction_set name)
  add_library(kernels_${name} OBJECT ${kernel_sources})
  target_compile_definitions(kernels_${name} PRIVATE SF_ISA=${name})
  target_compile_options(kernels_${name} PRIVATE ${ARGN})
  target_link_libraries(kernels_${name} PRIVATE xsimd)
  target_link_libraries(_core PRIVATE kernels_${name})
endfunction()

# Ask the compiler: CMAKE_SYSTEM_PROCESSOR names the host when macOS or Windows builds for Arm.
include(CheckCXXSourceCompiles)
check_cxx_source_compiles([[
  #if !defined(__x86_64__) && !defined(_M_X64)
  #error
  #endif
  int main() {}
]] SF_TARGETS_X86_64)

add_instruction_set(baseline)
if(SF_TARGETS_X86_64)
  # csrc/drivers/runtime/dispatch.cpp must test the CPU for every extension that is enabled here.
  target_compile_definitions(_core PRIVATE SF_HAS_AVX)
  if(MSVC)
    set(avx2_flags /arch:AVX2)
    set(avx512_flags /arch:AVX512)
    set(vnni_flags /D__AVX512VNNI__)
  else()
    set(avx2_flags -mavx2 -mfma -mbmi -mbmi2 -mpopcnt)
    set(avx512_flags ${avx2_flags} -mavx512f -mavx512cd -mavx512dq -mavx512bw -mavx512vl
                     -mprefer-vector-width=512)
    set(vnni_flags -mavx512vnni)
  endif()
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    # GCC 12 takes its own intrinsics' undefined vectors for mistakes.
    list(APPEND avx512_flags -Wno-maybe-uninitialized -Wno-uninitialized)
  endif()
  add_instruction_set(avx2 ${avx2_flags})
  add_instruction_set(avx512 ${avx512_flags})
  set(kernel_sources csrc/kernels/words.cpp)
  add_instruction_set(avx512_vnni ${avx512_flags} ${vnni_flags})
endif()

install(TARGETS _core DESTINATION shallowfast)

find_package(Cython MODULE REQUIRED)
include(UseCython)
file(GLOB_RECURSE cython_sources CONFIGURE_DEPENDS shallowfast/*.pyx)
foreach(source IN LISTS cython_sources)
  cmake_path(GET source STEM name)
  cython_transpile("${source}" LANGUAGE CXX OUTPUT_VARIABLE transpiled)
  python_add_library(${name} MODULE "${transpiled}" WITH_SOABI)
  cmake_path(GET source PARENT_PATH folder)
  cmake_path(RELATIVE_PATH folder)
  install(TARGETS ${name} DESTINATION "${folder}")
endforeach()
