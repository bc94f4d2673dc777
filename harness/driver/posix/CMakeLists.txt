# The program needs a library whose name is a long placeholder. In a copy of it, that is overwritten
# with the path of the file system under test, which then comes before the C library as a preloaded
# one would, but in this program alone: not in Valgrind's launcher, a shell or the user's fsck.
string(REPEAT "=" 1000 room)
file(GENERATE OUTPUT placeholder.c CONTENT "int crashline_placeholder;\n")
add_library(placeholder SHARED ${CMAKE_CURRENT_BINARY_DIR}/placeholder.c)
set_target_properties(placeholder PROPERTIES NO_SONAME ON EXPORT_COMPILE_COMMANDS OFF)
target_link_options(placeholder PRIVATE LINKER:-soname,crashline-placeholder${room})

add_executable(crashline-posix calls.c main.c status.c tree.c)
target_compile_definitions(crashline-posix PRIVATE _GNU_SOURCE)
# Some file systems take over only the plain names, and not the fortified ones.
target_compile_options(crashline-posix PRIVATE -g -U_FORTIFY_SOURCE)
target_include_directories(crashline-posix PRIVATE ../../crashline/include)
add_dependencies(crashline-posix placeholder)
target_link_libraries(crashline-posix PRIVATE -Wl,--no-as-needed $<TARGET_FILE:placeholder>
                      ${CMAKE_DL_LIBS})
install(TARGETS crashline-posix DESTINATION crashline/libexec)
