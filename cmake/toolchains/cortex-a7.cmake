set(SIMMER_TARGET cortex-a7)
set(simmer_triple arm-linux-gnueabihf)
set(simmer_flags "-mcpu=cortex-a7 -mfpu=neon-vfpv4 -mfloat-abi=hard")
include("${CMAKE_CURRENT_LIST_DIR}/common.cmake")
