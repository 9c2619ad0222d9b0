# safehold::core is `safehold.h`. safehold::board adds `board.h`: the link and the store.
cmake_minimum_required(VERSION 3.18)
project(safehold LANGUAGES C)

option(SAFEHOLD_SODIUM "Take crypto.h from libsodium; if OFF, link your own" ON)

if(NOT CMAKE_C_COMPILER_ID MATCHES "GNU|Clang")
    message(FATAL_ERROR "safehold's arithmetic needs gcc or clang")
endif()

add_library(safehold_core STATIC
    bars.c bundle.c circuit.c classifier.c flight.c friction.c functions.c graph.c image.c
    monitoring.c safehold.c scrub.c seal.c sections.c shield.c sparse.c wheel.c)
add_library(safehold_board STATIC board.c counts.c gate.c link.c record.c sectors.c store.c)
add_library(safehold::core ALIAS safehold_core)
add_library(safehold::board ALIAS safehold_board)
target_link_libraries(safehold_board PUBLIC safehold_core)

target_include_directories(safehold_core PUBLIC "${CMAKE_CURRENT_SOURCE_DIR}")
target_compile_features(safehold_core PUBLIC c_std_11)
# These come after the project's own flags, and overrule them.
foreach(part safehold_core safehold_board)
    target_compile_options(${part} PRIVATE
        -fno-fast-math -ffp-contract=off -fno-math-errno -fno-strict-aliasing)
endforeach()

if(SAFEHOLD_SODIUM)
    find_path(SAFEHOLD_SODIUM_INCLUDE sodium.h)
    find_library(SAFEHOLD_SODIUM_LIBRARY sodium)
    if(NOT SAFEHOLD_SODIUM_INCLUDE OR NOT SAFEHOLD_SODIUM_LIBRARY)
        message(FATAL_ERROR "libsodium is missing. On Debian or Ubuntu: apt-get install libsodium-dev")
    endif()
    target_sources(safehold_core PRIVATE crypto_sodium.c)
    target_include_directories(safehold_core SYSTEM PUBLIC "${SAFEHOLD_SODIUM_INCLUDE}")
    target_link_libraries(safehold_core PUBLIC "${SAFEHOLD_SODIUM_LIBRARY}")
endif()
