# The guest has no other file, so no C library either.
add_executable(crashline-agent agent.c start.c ../posix/calls.c ../posix/tree.c)
target_compile_definitions(crashline-agent PRIVATE _GNU_SOURCE)
target_include_directories(crashline-agent PRIVATE ../posix ../../plugin ../../crashline/include)
target_link_options(crashline-agent PRIVATE -static -s)
install(TARGETS crashline-agent DESTINATION crashline/libexec)
