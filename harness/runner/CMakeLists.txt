add_library(serving OBJECT children.c serve.c startup.c)
set_target_properties(serving PROPERTIES POSITION_INDEPENDENT_CODE ON C_VISIBILITY_PRESET hidden)
target_compile_definitions(serving PUBLIC _GNU_SOURCE)
target_include_directories(serving PUBLIC ../crashline/include)
target_link_libraries(serving PUBLIC ${CMAKE_DL_LIBS})
target_link_options(serving PUBLIC LINKER:-z,now)

add_executable(crashline-runner accesses.c client.c loop.c main.c ready.c stages.c supervise.c)
target_link_libraries(crashline-runner PRIVATE serving)

add_library(crashline-preload MODULE imports.c last_words.c preload.c redirect.c)
set_target_properties(crashline-preload PROPERTIES C_VISIBILITY_PRESET hidden)
target_link_libraries(crashline-preload PRIVATE serving)

add_library(crashline-exact MODULE exact.c)
target_compile_options(crashline-exact PRIVATE -O2 -fno-builtin)

install(TARGETS crashline-runner crashline-preload crashline-exact DESTINATION crashline/libexec)
