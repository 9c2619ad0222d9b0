# The board as a Linux program. SAFEHOLD_CORE is the folder that has safehold.h.
cmake_minimum_required(VERSION 3.18)
project(safehold_host LANGUAGES C)

find_path(SAFEHOLD_CORE safehold.h REQUIRED NO_DEFAULT_PATH PATHS
    "${CMAKE_CURRENT_SOURCE_DIR}/../../../safehold_runtime/c"
    "${CMAKE_CURRENT_SOURCE_DIR}/../../../../runtime/safehold_runtime/c")
if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release)
endif()
add_subdirectory("${SAFEHOLD_CORE}" safehold)

add_executable(safehold-board main.c keys.c)
target_compile_definitions(safehold-board PRIVATE _DEFAULT_SOURCE)
target_link_libraries(safehold-board PRIVATE safehold::board)
install(TARGETS safehold-board)
