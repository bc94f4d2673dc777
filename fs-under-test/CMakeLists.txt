pkg_check_modules(SIMURGH_NEEDS IMPORTED_TARGET libpmem2 libxxhash>=0.8)
if(NOT SIMURGH_NEEDS_FOUND)
  message(FATAL_ERROR "libsimurghfs needs PMDK's libpmem2. On Debian or Ubuntu:\n"
          "  sudo apt-get install libpmem2-dev libxxhash-dev\n")
endif()

include(CheckIPOSupported)
check_ipo_supported(RESULT CMAKE_INTERPROCEDURAL_OPTIMIZATION LANGUAGES C)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
add_compile_definitions(_GNU_SOURCE)
# Debug information gives crashline's findings their source lines.
add_compile_options(-g -fno-semantic-interposition -fno-plt -fno-strict-aliasing)
add_link_options(LINKER:--no-undefined LINKER:-Bsymbolic-functions)
include_directories(include)
link_libraries(PkgConfig::SIMURGH_NEEDS Threads::Threads)

file(GLOB library_sources CONFIGURE_DEPENDS src/*.c)
file(GLOB preload_sources CONFIGURE_DEPENDS preload/*.c)

add_library(simurghfs-core OBJECT ${library_sources})
add_library(simurghfs SHARED $<TARGET_OBJECTS:simurghfs-core>)

add_library(simurghfs-layer OBJECT ${preload_sources})
target_compile_options(simurghfs-layer PRIVATE $<$<C_COMPILER_ID:GNU>:-Wno-missing-attributes>)
target_link_libraries(simurghfs-layer INTERFACE ${CMAKE_DL_LIBS})
# Other libraries' constructors may already write to inherited descriptors: see session.c.
target_link_options(simurghfs-layer INTERFACE LINKER:-z,initfirst)
add_library(simurghfs-preload MODULE $<TARGET_OBJECTS:simurghfs-core>)
target_link_libraries(simurghfs-preload PRIVATE simurghfs-layer)

# The test build: the same code with its steps visible, its invariants asserted, and the faults
# that faults/seed.py patches into a copy of it.
file(GLOB seed_inputs CONFIGURE_DEPENDS src/*.[ch] faults/*.[ch])
list(TRANSFORM seed_inputs REPLACE "^.*/" ${CMAKE_CURRENT_BINARY_DIR}/seeded/ OUTPUT_VARIABLE seeded)
list(APPEND seeded ${CMAKE_CURRENT_BINARY_DIR}/seeded/fault_table.c)
add_custom_command(OUTPUT ${seeded} DEPENDS ${seed_inputs} faults/seed.py faults/faults.toml
                   COMMAND Python::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/faults/seed.py seeded
                   VERBATIM)
add_library(simurghfs-steps-core OBJECT ${seeded})
target_compile_definitions(simurghfs-steps-core PRIVATE SIMURGH_STEPS)
add_library(simurghfs-steps SHARED $<TARGET_OBJECTS:simurghfs-steps-core>)
add_library(simurghfs-preload-steps MODULE $<TARGET_OBJECTS:simurghfs-steps-core>)
target_link_libraries(simurghfs-preload-steps PRIVATE simurghfs-layer)
set_target_properties(simurghfs-steps-core simurghfs-steps PROPERTIES EXPORT_COMPILE_COMMANDS OFF
                      INTERPROCEDURAL_OPTIMIZATION OFF)

install(TARGETS simurghfs simurghfs-preload simurghfs-steps simurghfs-preload-steps
        DESTINATION crashline/simurghfs/lib)
install(FILES include/simurghfs.h DESTINATION crashline/simurghfs/include)
install(FILES faults/faults.toml DESTINATION crashline/simurghfs/share)
install(FILES simurghfs.pc DESTINATION crashline/simurghfs/lib/pkgconfig)
