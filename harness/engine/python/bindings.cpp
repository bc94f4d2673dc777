// The module crashline._engine. Its types are spelled out in harness/crashline/_engine.pyi.
#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/set.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "bindings.hpp"
#include "folder_copy.hpp"
#include "recording.hpp"
#include "replay.hpp"
#include "state_id.hpp"
#include "trace_builder.hpp"

using namespace nb::literals;
using namespace crashline;

namespace
{

nb::list frames_of(const StackTable &table, uint32_t number)
{
    nb::list frames;
    for (const RawFrame &frame : table.stack(number))
        frames.append(
            nb::make_tuple(frame.address, to_bytes(frame.object), to_bytes(frame.function)));
    return frames;
}

nb::list stacks_of(const StackTable &table)
{
    nb::list stacks;
    for (uint32_t number = 1; number <= table.size(); number++)
        stacks.append(frames_of(table, number));
    return stacks;
}

// Ends the native object, with its processes and files, at a moment that Python chooses.
template <class Native> struct Closable {
    std::unique_ptr<Native> native;

    Native *operator->() const
    {
        if (!native)
            throw std::logic_error("used after close");
        return native.get();
    }
};

void bind_trace(nb::module_ &module)
{
    nb::class_<Trace>(module, "Trace")
        .def("__init__",
             [](Trace *self, const nb::bytes &path) {
                 new (self) Trace(text(path), python_heartbeat());
             })
        .def_prop_ro("info", [](const Trace &trace) { return to_bytes(trace.info()); })
        .def_prop_ro("signature", [](const Trace &trace) { return to_bytes(trace.signature()); })
        .def_prop_ro("content_bytes", &Trace::content_bytes)
        .def_prop_ro("pool_bytes",
                     [](const Trace &trace) {
                         std::vector<std::optional<uint64_t>> sizes;
                         for (const PoolInfo &pool : trace.given_pools())
                             sizes.push_back(pool.existed ? std::optional(pool.bytes)
                                                          : std::nullopt);
                         return sizes;
                     })
        .def("boundaries",
             [](const Trace &trace) {
                 BoundaryFinder finder;
                 EventReader reader(trace);
                 while (const Event *event = reader.next())
                     finder.add(*event, reader.thread(event->thread));
                 nb::list boundaries;
                 for (const Boundary &boundary : finder.take())
                     boundaries.append(nb::make_tuple(boundary.event, boundary.begins));
                 return boundaries;
             })
        .def("write_images",
             [](const Trace &trace, const nb::bytes &id, nb::handle paths, const nb::bytes &label) {
                 Image image(texts(paths), text(label));
                 if (image.pools().size() != trace.pools().size())
                     throw nb::value_error("each pool needs one path");
                 build_image(trace, text(id), image, python_heartbeat());
                 image.punch_holes();
                 return image.existing();
             })
        .def("write_folder",
             [](const Trace &trace, const nb::bytes &id, const nb::bytes &folder, nb::handle names,
                const nb::bytes &scratch) {
                 if (!trace.tree() || nb::len(names) != trace.tree()->pools)
                     throw nb::value_error("each pool needs one name");
                 Image image(text(scratch) + "/image", trace.pools().size(), "a scratch file");
                 build_image(trace, text(id), image, python_heartbeat());
                 FolderCopy(*trace.tree(), text(folder), texts(names), text(scratch)).show(image);
             })
        .def("change_events",
             [](const Trace &trace) {
                 std::vector<uint64_t> events;
                 EventReader reader(trace);
                 while (const Event *event = reader.next())
                     if (event->kind == CL_STORE && event->role() == CL_STORE_COUNT)
                         events.push_back(event->index - event->continues_store());
                 return events;
             })
        .def_prop_ro("follows_files", &Trace::follows_files)
        .def_prop_ro("tree", &Trace::tree)
        .def("write_image", [](nb::handle self, nb::handle id, nb::handle path, nb::handle label) {
            self.attr("write_images")(id, nb::make_tuple(path), label);
        });

    nb::class_<EventReader>(module, "EventReader")
        .def(nb::init<const Trace &>(), nb::keep_alive<1, 2>())
        .def("__iter__", [](nb::handle self) { return nb::borrow(self); })
        .def("__next__", [](EventReader &reader) {
            const Event *event = reader.next();
            if (!event)
                throw nb::stop_iteration();
            return nb::make_tuple(event->index, event->kind, event->flags, pool_of(event->offset),
                                  event->thread, reader.thread(event->thread).pid, event->stack,
                                  event->offset, to_bytes(text_of(event->payload)));
        });
}

// For a source that is written in Python, and has one pool and one thread.
void bind_builder(nb::module_ &module)
{
    using Self = Closable<TraceBuilder>;
    nb::class_<Self>(module, "TraceBuilder")
        .def("__init__",
             [](Self *self, nb::handle pool, uint64_t bytes, nb::handle trace, nb::handle image) {
                 const TraceBuilderSettings settings{
                     {text(pool)}, {{true, bytes}}, text(trace), "a trace", text(image)};
                 new (self) Self{std::make_unique<TraceBuilder>(settings, python_heartbeat())};
             })
        .def("add",
             [](Self &self, uint8_t kind, uint8_t flags, uint32_t stack, uint64_t offset,
                const nb::bytes &payload) {
                 const Bytes bytes = bytes_of({payload.c_str(), payload.size()});
                 self->add({kind, flags, 1, stack, offset, 0, bytes}, {});
             })
        .def("verify", [](Self &self) { self->verify(); })
        .def("finish", [](Self &self, const nb::bytes &info) { self->finish(text(info)); })
        .def("close", [](Self &self) { self.native.reset(); });
}

void bind_recording(nb::module_ &module)
{
    using Self = Closable<Recording>;
    nb::class_<Recording::Tally>(module, "Tally")
        .def_ro("stores", &Recording::Tally::stores)
        .def_ro("flushes", &Recording::Tally::flushes)
        .def_ro("fences", &Recording::Tally::fences)
        .def_ro("stored_pools", &Recording::Tally::stored_pools)
        .def_ro("stacks_outside_operations", &Recording::Tally::stacks_outside_operations)
        .def_ro("stacks_beginning_operations", &Recording::Tally::stacks_beginning_operations);

    nb::class_<Self>(module, "Recording")
        .def(
            "__init__",
            [](Self *self, nb::handle pools, nb::handle trace, nb::handle trace_label,
               nb::handle session, nb::handle image, nb::handle op_functions, bool annotations,
               bool on_disk, std::optional<uint64_t> schedule_seed,
               std::optional<uint64_t> fatal_point, const std::optional<OffsetRanges> &watched) {
                const RecordingSettings settings{texts(pools),  text(trace), text(trace_label),
                                                 text(session), text(image), texts(op_functions),
                                                 annotations,   on_disk,     schedule_seed,
                                                 fatal_point,   watched};
                new (self) Self{std::make_unique<Recording>(settings, python_heartbeat())};
            },
            "pools"_a, "trace"_a, "trace_label"_a, "session"_a, "image"_a, "op_functions"_a,
            "annotations"_a, "on_disk"_a = false, "schedule_seed"_a = nb::none(),
            "fatal_point"_a = nb::none(), "watched"_a = nb::none())
        .def(
            "collect", [](Self &self, int fd, double seconds) { self->collect(fd, seconds); },
            Unlocked())
        .def(
            "add_listener", [](Self &self, Listener &listener) { self->add_listener(listener); },
            nb::keep_alive<1, 2>())
        .def("stack", [](Self &self, uint32_t number) { return frames_of(self->stacks(), number); })
        .def("follow_output", [](Self &self, int fd) { self->follow_output(fd); })
        .def("follow_client_output",
             [](Self &self, const nb::bytes &path) { self->follow_client_output(text(path)); })
        .def("remarks",
             [](Self &self) {
                 nb::list remarks;
                 for (const auto &[key, remark] : self->remarks())
                     remarks.append(
                         nb::make_tuple(key.first, key.second, remark.first_offset, remark.count));
                 return remarks;
             })
        .def("printing",
             [](Self &self) {
                 const auto &[printed, marks, is_complete] = self->printing();
                 return nb::make_tuple(to_bytes(printed), marks, is_complete);
             })
        .def("stop", [](Self &self) { return to_bytes(self->stop()); })
        .def("verify", [](Self &self) { self->verify(); })
        .def("finish", [](Self &self, const nb::bytes &info) { self->finish(text(info)); })
        .def("stacks", [](Self &self) { return stacks_of(self->stacks()); })
        .def("op_functions_entered", [](Self &self) { return self->op_functions_entered(); })
        .def("side_files",
             [](Self &self) {
                 nb::dict files;
                 for (const auto &[path, changes] : self->side_files())
                     files[to_bytes(path)] = changes;
                 return files;
             })
        .def("places",
             [](Self &self) {
                 nb::list places;
                 for (const auto &[kind, pid, stack, events, details] : self->places())
                     places.append(nb::make_tuple(kind, pid, stack, events, details.process,
                                                  details.which, details.another_is_waiting != 0));
                 return places;
             })
        .def("tally", [](Self &self) { return self->tally(); })
        .def("close", [](Self &self) { self.native.reset(); });
}

void bind_causes(nb::module_ &module)
{
    nb::enum_<Verdict>(module, "Verdict")
        .value("FAILED", Verdict::FAILED)
        .value("WRONG_OUTPUT", Verdict::WRONG_OUTPUT)
        .value("FLAKY", Verdict::FLAKY);
    nb::enum_<Shape>(module, "Shape")
        .value("REORDERED", Shape::REORDERED)
        .value("OUTLIVED", Shape::OUTLIVED)
        .value("IN_ORDER", Shape::IN_ORDER)
        .value("ALREADY_BAD", Shape::ALREADY_BAD);
    nb::class_<Moment>(module, "Moment")
        .def_ro("index", &Moment::index)
        .def_ro("kind", &Moment::kind)
        .def_ro("flags", &Moment::flags)
        .def_ro("stack", &Moment::stack)
        .def_ro("offset", &Moment::offset);
    nb::class_<StoreNote>(module, "StoreNote")
        .def_ro("store", &StoreNote::store)
        .def_ro("stack", &StoreNote::stack)
        .def_ro("offset", &StoreNote::offset)
        .def_ro("size", &StoreNote::bytes)
        .def_ro("partly", &StoreNote::partly)
        .def_ro("tears_sector", &StoreNote::tears_sector);
    nb::class_<Cause::Level>(module, "CrashLevel")
        .def_ro("before", &Cause::Level::before)
        .def_ro("lost", &Cause::Level::lost);
    nb::class_<Cause>(module, "Cause")
        .def_ro("id", &Cause::id)
        .def_ro("verdict", &Cause::verdict)
        .def_ro("shape", &Cause::shape)
        .def_ro("levels", &Cause::levels)
        .def_ro("survivor", &Cause::survivor)
        .def_ro("last_durable", &Cause::last_durable)
        .def_ro("status", &Cause::status)
        .def_ro("stage", &Cause::stage)
        .def_prop_ro("stdout", [](const Cause &cause) { return to_bytes(cause.output.out); })
        .def_prop_ro("stderr", [](const Cause &cause) { return to_bytes(cause.output.err); })
        .def_ro("segment", &Cause::segment)
        .def_ro("printed", &Cause::printed)
        .def_ro("expected_before", &Cause::expected_before)
        .def_ro("expected_after", &Cause::expected_after)
        .def_prop_ro("operation", [](const Cause &cause) { return to_bytes(cause.operation); })
        .def_ro("marked", &Cause::marked)
        .def_ro("after_return", &Cause::after_return)
        .def_ro("continues", &Cause::continues)
        .def_ro("fails_without_crash", &Cause::fails_without_crash)
        .def_ro("failing_states", &Cause::failing_states);
}

WorkerConfig worker_config(nb::handle given)
{
    WorkerConfig config{.files = {text(given.attr("folder")), texts(given.attr("images")),
                                  texts(given.attr("pools")), texts(given.attr("volatile"))},
                        .workload_output_path = text(given.attr("workload_output_path"))};
    for (const nb::handle pair : nb::object(given.attr("shown_paths")))
        config.shown_paths.emplace_back(text(pair[0]), text(pair[1]));
    for (const nb::handle runner : nb::object(given.attr("runners"))) {
        RunnerConfig &ours =
            config.runners.emplace_back(nb::cast<std::string>(runner.attr("kind")));
        for (const nb::handle command : nb::object(runner.attr("commands")))
            ours.commands.push_back(texts(command));
        ours.environment = texts(runner.attr("environment"));
        ours.scratch_path = text(runner.attr("scratch_path"));
    }
    return config;
}

OracleSettings oracle_settings(nb::handle given)
{
    OracleSettings settings{.stdin_path = text(given.attr("stdin")),
                            .timeout_seconds = nb::cast<double>(given.attr("timeout")),
                            .time_limit_seconds = nb::cast<double>(given.attr("time_limit")),
                            .records_recovery = nb::cast<bool>(given.attr("records_recovery")),
                            .on_disk = nb::cast<bool>(given.attr("on_disk")),
                            .audits_thoroughly = nb::cast<bool>(given.attr("audits_thoroughly"))};
    settings.workload_output.text = text(given.attr("workload_output"));
    settings.workload_output.marks =
        nb::cast<decltype(WorkloadOutput::marks)>(given.attr("workload_output_marks"));
    for (const nb::handle worker : nb::object(given.attr("workers")))
        settings.workers.push_back(worker_config(worker));
    if (const nb::object number = given.attr("number_output"); !number.is_none()) {
        settings.number_output = [number](std::string_view output) {
            const nb::gil_scoped_acquire locked;
            const nb::object both = number(to_bytes(output));
            return Printed{nb::cast<uint32_t>(both[0]), nb::cast<uint64_t>(both[1])};
        };
    }
    return settings;
}

// It holds no reference, since the search copies it without the interpreter's lock.
OutputRule output_rule_of(nb::handle accepts)
{
    if (accepts.is_none())
        return {};
    return [accepts, known = std::map<std::pair<size_t, uint32_t>, bool>()](
               size_t segment, uint32_t output) mutable {
        const auto [found, is_new] = known.try_emplace({segment, output});
        if (is_new) {
            const nb::gil_scoped_acquire locked;
            found->second = nb::cast<bool>(accepts(segment, output));
        }
        return found->second;
    };
}

nb::dict summary_of(Replay &replay)
{
    const Coverage &coverage = replay.coverage();
    Oracle &oracle = replay.oracle();
    nb::dict summary;
    summary["crash_points"] = coverage.points;
    summary["bounded_points"] = coverage.bounded_points;
    summary["recovery_points"] = coverage.recovery_points;
    summary["total"] = coverage.total.get_str();
    summary["total_is_exact"] = coverage.total_is_exact;
    summary["covered"] = coverage.covered.get_str();
    summary["undecided"] = coverage.undecided;
    summary["formatting_failures"] = coverage.formatting_failures;
    summary["unanalysed"] = replay.blame().unanalysed();
    summary["runs"] = oracle.totals().runs;
    summary["runs_without_fork"] = oracle.totals().runs_without_fork;
    summary["unfollowed_runs"] = oracle.unfollowed_runs();
    summary["oracle_seconds"] = oracle.totals().seconds;
    summary["tracks_reads"] = oracle.tracks_reads();
    summary["native_choice"] = oracle.native_choice();
    summary["out_of_time"] = oracle.stop() == Stop::TIME_LIMIT;
    summary["too_many_hangs"] = oracle.stop() == Stop::HANGS;
    summary["threads"] = replay.survey().storing_threads.size();
    summary["switches"] = replay.survey().switches;
    summary["operations"] = replay.survey().operations;
    summary["changed_pools"] = replay.survey().changed_pools;
    nb::list unended;
    for (const Boundary &begin : replay.survey().unended_operations)
        unended.append(nb::make_tuple(to_bytes(begin.name), begin.event));
    summary["unended_operations"] = unended;
    summary["stopped_while_formatting"] = replay.stopped_while_formatting();
    summary["formatting_may_include_use"] = replay.formatting_may_include_use();
    summary["transient_pools"] = replay.survey().transient_pools;
    summary["opened_pools"] = oracle.totals().opened;
    summary["level"] = replay.level();
    nb::list checksums;
    for (const auto &[stacks, trusted] : replay.checksums().trusted())
        checksums.append(nb::make_tuple(stacks, trusted.offset, trusted.bytes, trusted.ranges));
    summary["checksums"] = checksums;
    summary["read_pools"] = oracle.read_pools();
    summary["bounded_segments"] = coverage.bounded_segments;
    summary["failing_segments"] = coverage.failing_segments;
    summary["tearing_segments"] = coverage.tearing_segments();
    return summary;
}

void bind_replay(nb::module_ &module)
{
    using Self = Closable<Replay>;
    nb::enum_<Scope>(module, "Scope")
        .value("SKIP", Scope::SKIP)
        .value("NOTHING_LOST", Scope::NOTHING_LOST)
        .value("ALL", Scope::ALL);
    nb::enum_<Level>(module, "Level")
        .value("NONE", Level::NONE)
        .value("SITES", Level::SITES)
        .value("POINTS", Level::POINTS)
        .value("CHECKSUMS", Level::CHECKSUMS)
        .value("EXHAUSTIVE", Level::EXHAUSTIVE);
    nb::class_<Run>(module, "Run")
        .def_ro("status", &Run::status)
        .def_ro("stage", &Run::stage)
        .def_prop_ro("stdout", [](const Run &run) { return to_bytes(run.output.out); })
        .def_prop_ro("stderr", [](const Run &run) { return to_bytes(run.output.err); })
        .def_prop_ro("refusal", [](const Run &run) { return to_bytes(run.refusal); })
        .def_prop_ro("opened_image", [](const Run &run) { return run.opened_pools != 0; })
        .def_ro("seconds", &Run::seconds);

    nb::class_<Self>(module, "Replay")
        .def(
            "__init__",
            [](Self *self, const Trace &trace, const nb::bytes &image, nb::handle settings,
               const nb::callable &progress) {
                // `self` has no Replay while that is being constructed.
                const auto started = std::make_shared<Replay *>(nullptr);
                const Heartbeat heartbeat = python_heartbeat([started, progress] {
                    if (Replay *replay = *started) {
                        const auto [level, points, points_left] = replay->progress();
                        progress(replay->oracle().runs(), level, points, points_left,
                                 replay->blame().causes_ever_found());
                    }
                });
                OracleSettings own = oracle_settings(settings);
                own.file_tree = trace.tree();
                new (self) Self{std::make_unique<Replay>(trace, text(image), own, heartbeat)};
                *started = self->native.get();
            },
            nb::keep_alive<1, 2>())
        .def(
            "probe", [](Self &self, bool tracked) { return self->probe(tracked); }, "tracked"_a,
            Unlocked())
        .def(
            "samples_at_random",
            [](Self &self, double seconds) { return self->samples_at_random(seconds); }, Unlocked())
        .def("track_reads", [](Self &self, double seconds) { self->oracle().track_reads(seconds); })
        .def(
            "search",
            [](Self &self, const std::string &domain, bool tears_by_line, uint64_t max_states,
               uint64_t seed, unsigned depth, const std::vector<Scope> &scopes,
               const nb::object &accepts, bool blames, uint64_t part, uint64_t parts,
               bool past_findings, Level level, bool presumes_hangs, bool is_of_kernel) {
                const SearchSettings settings{{domain, tears_by_line},
                                              max_states,
                                              seed,
                                              depth,
                                              scopes,
                                              output_rule_of(accepts),
                                              blames,
                                              past_findings,
                                              part,
                                              parts,
                                              level,
                                              presumes_hangs,
                                              is_of_kernel};
                const nb::gil_scoped_release unlocked;
                self->search(settings);
            },
            "domain"_a, "tears_by_line"_a, "max_states"_a, "seed"_a, "depth"_a, "scopes"_a,
            "accepts"_a.none(), "blames"_a, "part"_a, "parts"_a, "past_findings"_a, "level"_a,
            "presumes_hangs"_a, "is_of_kernel"_a)
        .def("final_id", [](Self &self) { return self->final_id(); })
        .def("summary", [](Self &self) { return summary_of(*self.operator->()); })
        .def("causes", [](Self &self) { return self->blame().causes_of_all_passes(); })
        .def("recovery_stacks",
             [](Self &self) { return stacks_of(self->oracle().recovery_stacks()); })
        .def("close", [](Self &self) { self.native.reset(); });
}

} // namespace

NB_MODULE(_engine, module)
{
    // The command skips the garbage collection at exit, so objects in cycles outlive the module.
    nb::set_leak_warnings(false);
    nb::register_exception_translator([](const std::exception_ptr &thrown, void *) {
        try {
            std::rethrow_exception(thrown);
        } catch (const Error &error) {
            PyErr_SetObject(
                nb::module_::import_("crashline.util.errors").attr("CrashlineError").ptr(),
                nb::steal(PyUnicode_DecodeFSDefault(error.what())).ptr());
        }
    });
    const nb::exception<MissedReads> missed_reads(module, "MissedReadsError");
    const nb::exception<SlowRun> slow_run(module, "SlowRunError");
    module.attr("VALGRIND_VERSION") = BUILT_FOR_VALGRIND;
    module.attr("HUNG") = HUNG;
    module.attr("ENDED_TOO_SOON") = static_cast<int>(CL_ENDED_TOO_SOON);
    module.attr("TWO_ANSWERS") = TWO_ANSWERS;
    module.attr("POOL_SPAN_BYTES") = POOL_SPAN_BYTES;
    module.attr("POOLS_MAX") = static_cast<int>(CL_POOLS_MAX);
    bind_tree(module);
    bind_trace(module);
    bind_pmemcheck(module);
    bind_builder(module);
    bind_recording(module);
    bind_causes(module);
    bind_replay(module);
}
