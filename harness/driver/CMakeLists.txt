# One program for each library that a campaign can test.
function(add_driver name library)
  add_executable(${name} calls.c inspect.c main.c plan.c plug.c)
  target_compile_definitions(${name} PRIVATE _GNU_SOURCE)
  target_compile_options(${name} PRIVATE -g)
  target_include_directories(${name} PRIVATE ../crashline/include ../runner
                             ${PROJECT_SOURCE_DIR}/fs-under-test/include)
  target_link_libraries(${name} PRIVATE ${library})
  set_target_properties(${name} PROPERTIES ENABLE_EXPORTS ON INSTALL_RPATH $ORIGIN/../simurghfs/lib)
  install(TARGETS ${name} DESTINATION crashline/libexec)
endfunction()

add_driver(crashline-fs simurghfs)
add_driver(crashline-fs-steps simurghfs-steps)
target_compile_definitions(crashline-fs-steps PRIVATE SIMURGH_STEPS)

add_executable(crashline-scheduler calls.c inspect.c plan.c scheduler.c scheduler_child.c
               spec_operations.c)
target_compile_definitions(crashline-scheduler PRIVATE _GNU_SOURCE SIMURGH_STEPS)
target_compile_options(crashline-scheduler PRIVATE -g)
target_include_directories(crashline-scheduler PRIVATE ../crashline/include ../runner
                           ${PROJECT_SOURCE_DIR}/fs-under-test/include
                           ${PROJECT_SOURCE_DIR}/fs-under-test/src)
target_link_libraries(crashline-scheduler PRIVATE simurghfs-steps ${CMAKE_DL_LIBS})
# Bound at the start, or each of its many children would look the symbols up again.
target_link_options(crashline-scheduler PRIVATE LINKER:-z,now)
set_target_properties(crashline-scheduler PROPERTIES ENABLE_EXPORTS ON
                      INSTALL_RPATH $ORIGIN/../simurghfs/lib)
install(TARGETS crashline-scheduler DESTINATION crashline/libexec)
