set(SIMMER_TARGET cortex-m55)
set(simmer_triple arm-none-eabi)
set(simmer_flags "-mthumb -mcpu=cortex-m55 -mfloat-abi=hard")
include("${CMAKE_CURRENT_LIST_DIR}/common.cmake")
