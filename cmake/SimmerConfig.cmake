# Defines the library Simmer::runtime and the function simmer_add_model().
# A checkout, an installation and the Python package all have runtime_c/ beside this directory.

if(CMAKE_VERSION VERSION_LESS 3.21)
    message(FATAL_ERROR "Simmer needs CMake 3.21 or later")
endif()
enable_language(C)
if(TARGET Simmer::runtime)
    return()
endif()

cmake_policy(PUSH)
cmake_policy(VERSION 3.21)

# Sets `result` to the files in `directory` that match `pattern`. Wildcards in `directory` are escaped.
function(_simmer_glob result directory pattern)
    string(REGEX REPLACE "([][*?])" "[\\1]" directory "${directory}")
    file(GLOB files ${ARGN} "${directory}/${pattern}")
    set(${result} "${files}" PARENT_SCOPE)
endfunction()

# Adds a static library with -O2 in every build type, since Simmer reports flash, stack and cycles at that level.
function(_simmer_add_library name)
    if(NOT CMAKE_C_COMPILER_LOADED)
        message(FATAL_ERROR "${name} is a C library; add C to the languages of your project()")
    endif()
    add_library(${name} STATIC ${ARGN})
    target_compile_features(${name} PUBLIC c_std_99)
    target_compile_options(${name} PRIVATE -O2)
endfunction()

function(_simmer_add_runtime)
    cmake_path(SET runtime NORMALIZE "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/../runtime_c")
    _simmer_glob(sources "${runtime}/src" "*/simmer_*.c")
    _simmer_glob(directories "${runtime}/src" "*")
    _simmer_glob(arch_directories "${runtime}/src" "arch/*")
    list(FILTER arch_directories EXCLUDE REGEX "\\.h$")
    _simmer_add_library(simmer_runtime EXCLUDE_FROM_ALL ${sources})
    target_include_directories(simmer_runtime PUBLIC "${runtime}/include" ${directories} ${arch_directories})
    add_library(Simmer::runtime ALIAS simmer_runtime)
endfunction()

_simmer_add_runtime()
include("${CMAKE_CURRENT_LIST_DIR}/SimmerAddModel.cmake")
cmake_policy(POP)
