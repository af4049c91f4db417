# simmer_add_model(<name> MODEL <file> [TARGET <core>] [FLASH <size>] [RAM <size>] [CYCLES <count>]
#                  [CLOCK <rate>] [LATENCY <time>] [DATA <path>] [MEAN <r,g,b>] [STD <r,g,b>] [DEPENDS <item>...])
# simmer_add_model(<name> FIRMWARE <directory>)
#
# Adds the static library <name>, whose header is <name>.h. With MODEL the build runs `simmer compile`, and again
# whenever the model or an option has changed. With FIRMWARE it takes a generated directory, and needs no Python.
function(simmer_add_model name)
    set(options TARGET FLASH RAM CYCLES CLOCK LATENCY DATA MEAN STD)
    cmake_parse_arguments(PARSE_ARGV 1 arg "" "MODEL;FIRMWARE;${options}" DEPENDS)
    if(DEFINED arg_UNPARSED_ARGUMENTS OR DEFINED arg_KEYWORDS_MISSING_VALUES)
        message(FATAL_ERROR "simmer_add_model(${name}): unknown argument, or keyword with no value: "
            "${arg_UNPARSED_ARGUMENTS} ${arg_KEYWORDS_MISSING_VALUES}")
    elseif(DEFINED arg_FIRMWARE AND ARGC EQUAL 3)
        _simmer_add_firmware()
    elseif(DEFINED arg_MODEL AND NOT DEFINED arg_FIRMWARE)
        _simmer_add_generated()
    else()
        message(FATAL_ERROR "simmer_add_model(${name}): "
            "pass MODEL <file> and its options, or FIRMWARE <directory> alone")
    endif()
endfunction()

# The two functions below read simmer_add_model's variables: as arguments, text would split at its semicolons.

function(_simmer_add_firmware)
    cmake_path(ABSOLUTE_PATH arg_FIRMWARE NORMALIZE)
    if(NOT EXISTS "${arg_FIRMWARE}/${name}.c")
        message(FATAL_ERROR "simmer_add_model(${name}): ${arg_FIRMWARE} has no ${name}.c; "
            "pass the firmware directory of an output that was generated with --name ${name}")
    endif()
    _simmer_glob(sources "${arg_FIRMWARE}" "simmer_*.c" CONFIGURE_DEPENDS)
    _simmer_add_library(${name} "${arg_FIRMWARE}/${name}.c" ${sources})
    target_include_directories(${name} PUBLIC "${arg_FIRMWARE}")
endfunction()

function(_simmer_add_generated)
    # The hints are the environment that holds this package, and that of a checkout.
    set(package_directory "${CMAKE_CURRENT_FUNCTION_LIST_DIR}")
    find_program(SIMMER_EXECUTABLE simmer
        HINTS "${package_directory}/../../../../../bin" "${package_directory}/../.venv/bin"
        NO_CMAKE_FIND_ROOT_PATH DOC "The simmer command")
    if(NOT SIMMER_EXECUTABLE)
        message(FATAL_ERROR "simmer_add_model(${name}): the simmer command is not on PATH; "
            "install the Python package simmer-nn, or set SIMMER_EXECUTABLE")
    endif()

    cmake_path(ABSOLUTE_PATH arg_MODEL NORMALIZE)
    if(DEFINED arg_DATA)
        cmake_path(ABSOLUTE_PATH arg_DATA NORMALIZE)
    endif()
    if(NOT DEFINED arg_TARGET AND DEFINED SIMMER_TARGET)
        set(arg_TARGET "${SIMMER_TARGET}")
    endif()
    set(quoted_options "")
    foreach(option IN LISTS options)
        if(DEFINED arg_${option})
            string(TOLOWER ${option} flag)
            _simmer_quote(quoted "--${flag}=${arg_${option}}")
            string(APPEND quoted_options " ${quoted}")
        endif()
    endforeach()
    _simmer_quote(quoted_model "${arg_MODEL}")
    _simmer_quote(quoted_data "${arg_DATA}")
    _simmer_quote(quoted_simmer "${SIMMER_EXECUTABLE}")

    # Which runtime files a model needs is known only at build time, and a library's sources are fixed at
    # configure time. So it lists them all, and generate.cmake leaves the unused ones empty.
    get_target_property(runtime simmer_runtime SOURCES)
    list(TRANSFORM runtime REPLACE ".*/" "")
    set(sources ${name}.c ${runtime})
    set(headers ${name}.h ${name}_agent.h ${name}_camera.h ${name}_head.h)

    set(directory "${CMAKE_CURRENT_BINARY_DIR}/${name}.simmer.dir")
    configure_file("${package_directory}/generate.cmake.in" "${directory}/generate.cmake" @ONLY)
    list(TRANSFORM sources PREPEND "${directory}/sources/")
    list(TRANSFORM headers PREPEND "${directory}/sources/")
    add_custom_target(${name}_generate
        COMMAND "${CMAKE_COMMAND}" -P generate.cmake
        WORKING_DIRECTORY "${directory}"
        BYPRODUCTS ${sources} ${headers}
        DEPENDS ${arg_DEPENDS}
        COMMENT "Checking that the model ${name} is up to date"
        VERBATIM)
    _simmer_add_library(${name} ${sources})
    add_dependencies(${name} ${name}_generate)
    target_include_directories(${name} PUBLIC "${directory}/sources")
    set_target_properties(${name} PROPERTIES SIMMER_OUTPUT "${directory}/out")
endfunction()

# Sets `result` to `text` as one quoted argument of the CMake language.
function(_simmer_quote result text)
    string(REGEX REPLACE "([\\\\\"$@])" "\\\\\\1" text "${text}")
    set(${result} "\"${text}\"" PARENT_SCOPE)
endfunction()
