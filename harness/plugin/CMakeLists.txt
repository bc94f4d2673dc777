# QEMU supplies the functions of qemu.h when it loads the plugin.
add_library(crashline-plugin MODULE decode.c events.c instrument.c stacks.c)
target_compile_definitions(crashline-plugin PRIVATE _GNU_SOURCE)
target_link_libraries(crashline-plugin PRIVATE ${CMAKE_DL_LIBS})
target_include_directories(crashline-plugin PRIVATE ../engine/base)
set_target_properties(crashline-plugin PROPERTIES C_VISIBILITY_PRESET hidden)
install(TARGETS crashline-plugin DESTINATION crashline/libexec)
