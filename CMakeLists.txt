cmake_minimum_required(VERSION 3.21)
project(Simmer LANGUAGES C)

include(cmake/SimmerConfig.cmake)

if(PROJECT_IS_TOP_LEVEL)
    set_target_properties(simmer_runtime PROPERTIES EXCLUDE_FROM_ALL OFF)
    target_compile_options(simmer_runtime PRIVATE -std=c99 -Wall -Wextra -Werror)

    # The package holds sources, laid out as in the wheel, so that one installation serves every core.
    install(DIRECTORY cmake runtime_c DESTINATION share/simmer)
endif()
