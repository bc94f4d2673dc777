add_library(engine STATIC answers.cpp blame.cpp classes.cpp collector.cpp image.cpp line.cpp
            operations.cpp oracle.cpp recording.cpp references.cpp replay.cpp search.cpp
            selection.cpp server.cpp shrink.cpp state.cpp state_id.cpp system.cpp timeline.cpp
            trace_reader.cpp trace_writer.cpp tracker.cpp watcher.cpp worker.cpp
            audit.cpp command_runner.cpp image_folder.cpp native_runner.cpp reads.cpp runner.cpp
            stack_table.cpp valgrind_runner.cpp
            eager.cpp formatting.cpp lazy.cpp restriction.cpp survey.cpp
            cache_line_domain.cpp crash_points.cpp domain.cpp sector_domain.cpp
            lint.cpp ranges.cpp store_log.cpp)
set_target_properties(engine PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)
target_include_directories(engine PUBLIC . ../runner)
target_compile_options(engine PUBLIC -Wno-missing-field-initializers)
target_link_libraries(engine PUBLIC PkgConfig::LIBRARIES Threads::Threads)

nanobind_add_module(_engine NB_SUPPRESS_WARNINGS bindings.cpp pmemcheck_bindings.cpp)
target_compile_definitions(_engine PRIVATE BUILT_FOR_VALGRIND="${VALGRIND_VERSION}")
target_link_libraries(_engine PRIVATE engine)
install(TARGETS _engine DESTINATION crashline)
