# Each folder is a target, and can include the headers only of the folders that it names.
function(add_engine_folder folder)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  add_library(engine-${folder} OBJECT ${sources})
  # Most of the time to compile a file goes on the C++ library's headers, hence the unity build.
  set_target_properties(engine-${folder} PROPERTIES POSITION_INDEPENDENT_CODE ON
                        CXX_VISIBILITY_PRESET hidden UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  target_include_directories(engine-${folder} PUBLIC ${folder})
  list(TRANSFORM ARGN PREPEND engine-)
  target_link_libraries(engine-${folder} PUBLIC ${ARGN})
  target_link_libraries(_engine PRIVATE engine-${folder})
endfunction()

file(GLOB bindings CONFIGURE_DEPENDS python/*.cpp)
nanobind_add_module(_engine NB_SUPPRESS_WARNINGS ${bindings})
set_target_properties(_engine PROPERTIES UNITY_BUILD ON)
target_compile_definitions(_engine PRIVATE BUILT_FOR_VALGRIND="${VALGRIND_VERSION}")
install(TARGETS _engine DESTINATION crashline)

add_engine_folder(base)
add_engine_folder(image base)
add_engine_folder(trace image)
add_engine_folder(domain base)
add_engine_folder(state trace domain)
add_engine_folder(run state)
add_engine_folder(search run)
add_engine_folder(valgrind run)
add_engine_folder(lint trace domain)
add_engine_folder(pmemcheck trace)

target_compile_options(engine-base PUBLIC -Wno-missing-field-initializers)
target_link_libraries(engine-base PUBLIC PkgConfig::LIBRARIES Threads::Threads)
target_include_directories(engine-run PUBLIC ../runner)
