# The common part of the toolchain files. Each sets SIMMER_TARGET, simmer_triple and simmer_flags, then includes this.
# gcc compiles, unless -DSIMMER_CLANG=clang names a clang.

list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES SIMMER_CLANG)
string(REGEX MATCH "^[^-]+" CMAKE_SYSTEM_PROCESSOR "${simmer_triple}")
set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
if(simmer_triple STREQUAL "arm-none-eabi")
    set(CMAKE_SYSTEM_NAME Generic)
else()
    set(CMAKE_SYSTEM_NAME Linux)
endif()

foreach(simmer_language C CXX ASM)
    set(simmer_gcc ${simmer_triple}-gcc)
    if(simmer_language STREQUAL "CXX")
        set(simmer_gcc ${simmer_triple}-g++)
    endif()
    set(CMAKE_${simmer_language}_FLAGS_INIT "${simmer_flags}")
    if(NOT SIMMER_CLANG)
        set(CMAKE_${simmer_language}_COMPILER ${simmer_gcc})
        continue()
    endif()
    set(CMAKE_${simmer_language}_COMPILER "${SIMMER_CLANG}")
    set(CMAKE_${simmer_language}_COMPILER_TARGET ${simmer_triple})
    # gcc links, since it knows where this core's libraries are. Unless told, it warns that clang's objects
    # have a note on the stack and newlib's do not.
    set(CMAKE_${simmer_language}_LINK_EXECUTABLE
        "${simmer_gcc} ${simmer_flags} -Wl,-z,noexecstack <LINK_FLAGS> <OBJECTS> -o <TARGET> <LINK_LIBRARIES>")
    if(CMAKE_SYSTEM_NAME STREQUAL "Generic")
        string(APPEND CMAKE_${simmer_language}_FLAGS_INIT " -fshort-enums") # as newlib is built
    endif()
endforeach()

if(SIMMER_CLANG)
    set(CMAKE_AR ${simmer_triple}-ar CACHE STRING "")
    set(CMAKE_RANLIB ${simmer_triple}-ranlib CACHE STRING "")
    set(CMAKE_OBJCOPY ${simmer_triple}-objcopy CACHE STRING "")
endif()

# Without an operating system clang has no library headers, so it uses those that gcc searches.
if(SIMMER_CLANG AND CMAKE_SYSTEM_NAME STREQUAL "Generic")
    separate_arguments(simmer_arguments UNIX_COMMAND "${simmer_flags}")
    execute_process(
        COMMAND ${CMAKE_COMMAND} -E echo
        COMMAND ${simmer_triple}-gcc ${simmer_arguments} -x c++ -fsyntax-only -Wp,-v -
        ERROR_VARIABLE simmer_search COMMAND_ERROR_IS_FATAL ANY)
    string(REGEX MATCHALL "\n [^\n]+" simmer_directories "${simmer_search}")
    list(TRANSFORM simmer_directories STRIP)
    list(FILTER simmer_directories EXCLUDE REGEX "[0-9]/include(-fixed)?$") # gcc's own intrinsics
    set(CMAKE_CXX_STANDARD_INCLUDE_DIRECTORIES ${simmer_directories})
    list(GET simmer_directories -1 CMAKE_C_STANDARD_INCLUDE_DIRECTORIES)
endif()
