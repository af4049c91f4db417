cmake_minimum_required(VERSION 3.21)
project(stm32f405 LANGUAGES C)

set(MODEL "" CACHE FILEPATH "A .simmer or int8 .tflite file")
set(PHOTO "" CACHE FILEPATH "A file from photo_to_c.py; without one the frame shows color bars")

find_package(Simmer REQUIRED HINTS ../../cmake)

# The limits leave room for the stack, the camera's sums and a photo.
simmer_add_model(oven MODEL "${MODEL}" TARGET cortex-m4 FLASH 850KiB RAM 118KiB)

add_executable(classify classify.c sensor.c)
add_executable(agent agent.c)
if(PHOTO)
    target_sources(classify PRIVATE "${PHOTO}")
    target_compile_definitions(classify PRIVATE SENSOR_HAS_PHOTO)
endif()

set(linker_script "${CMAKE_CURRENT_SOURCE_DIR}/stm32f405.ld")
foreach(program classify agent)
    target_sources(${program} PRIVATE startup.c uart.c)
    target_compile_options(${program} PRIVATE -O2 -Wall -Wextra)
    target_link_libraries(${program} PRIVATE oven)
    target_link_options(${program} PRIVATE -nostartfiles "-T${linker_script}")
    set_target_properties(${program} PROPERTIES SUFFIX .elf LINK_DEPENDS "${linker_script}")
    add_custom_command(TARGET ${program} POST_BUILD
        COMMAND "${CMAKE_OBJCOPY}" -O binary ${program}.elf ${program}.bin BYPRODUCTS ${program}.bin VERBATIM)
endforeach()
