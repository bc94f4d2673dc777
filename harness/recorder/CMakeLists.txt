# A Valgrind tool is a static program that holds Valgrind's core and no C library.
pkg_get_variable(valgrind_load_address valgrind valt_load_address)
find_library(VALGRIND_GCC_SUPPORT gcc-sup-amd64-linux HINTS ${VALGRIND_LIBRARY_DIRS})

add_executable(recorder
  addresses.c
  call_control.c
  code_path.c
  context.c
  deaths.c
  decode.c
  escapes.c
  file_limit.c
  goroutines.c
  files.c
  holes.c
  instrument.c
  java.c
  log.c
  main.c
  mappings.c
  markers.c
  name_reads.c
  names.c
  overlaps.c
  placement.c
  pools.c
  printing.c
  processes.c
  ranges.c
  reads.c
  remote_writes.c
  requests.c
  schedule.c
  side_files.c
  stacks.c
  stores.c
  syncs.c
  thread_slots.c
  translation_cache.c
  turns.c
  unfenced.c
  unsupported.c
  uring.c
  used_addresses.c
  writes.c
  written_pages.c
)
set_target_properties(recorder PROPERTIES OUTPUT_NAME crashline-amd64-linux
                      POSITION_INDEPENDENT_CODE OFF)
target_include_directories(recorder SYSTEM PRIVATE ${VALGRIND_INCLUDE_DIRS})
target_include_directories(recorder PRIVATE ../engine/base ../engine/valgrind ../runner
                           ../crashline/include)
target_compile_definitions(recorder PRIVATE VGA_amd64=1 VGO_linux=1 VGP_amd64_linux=1
                           VGPV_amd64_linux_vanilla=1)
target_compile_options(recorder PRIVATE -O2 -fno-stack-protector -fno-builtin -fno-pie
                       -fno-strict-aliasing -U_FORTIFY_SOURCE -Wno-unused-parameter)
target_link_options(recorder PRIVATE -static -no-pie -nodefaultlibs -nostartfiles -u _start
                    LINKER:--build-id=none LINKER:-Ttext-segment=${valgrind_load_address}
                    LINKER:--wrap=vgModuleLocal_read_debuginfo_dwarf3
                    LINKER:--wrap=vgPlain_di_notify_mmap LINKER:--wrap=vgPlain_tt_tc_do_chaining
                    LINKER:--wrap=vgModuleLocal_get_linux_syscall_entry)
target_link_libraries(recorder PRIVATE ${VALGRIND_LDFLAGS})
if(VALGRIND_GCC_SUPPORT)
  target_link_libraries(recorder PRIVATE ${VALGRIND_GCC_SUPPORT})
endif()
install(TARGETS recorder DESTINATION crashline/libexec)
