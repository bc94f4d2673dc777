// The part of crashline._engine that serves `lint`, `import` and `pmemcheck`.
#include <zstd.h>

#include "bindings.hpp"
#include "lint.hpp"
#include "log_importer.hpp"
#include "log_writer.hpp"

namespace crashline
{

namespace
{

nb::list notes_of(const std::vector<Note> &notes)
{
    nb::list result;
    for (const Note &note : notes)
        result.append(nb::make_tuple(static_cast<int>(note.fault), note.stack, note.earlier_stack,
                                     note.address, note.bytes, note.flushed, note.routine,
                                     note.transaction, note.nesting, note.earlier_address,
                                     note.earlier_bytes, note.earlier_transaction, note.count,
                                     note.total_bytes, note.change));
    return result;
}

LintSettings lint_settings(nb::handle given)
{
    const auto flag = [&](const char *name) { return nb::cast<bool>(given.attr(name)); };
    LintSettings settings{nb::str(given.attr("domain")).c_str(),
                          flag("transactions_only"),
                          flag("as_pmemcheck"),
                          flag("keeps_stores_apart"),
                          flag("ignores_instructions"),
                          flag("clflush_needs_fence"),
                          flag("aligns_claims"),
                          nb::cast<uint64_t>(given.attr("rewrite_window")),
                          nb::cast<uint64_t>(given.attr("listed_max"))};
    // The Python object owns the linter, so a counted reference would never let go of either.
    settings.is_deliberate = [given](uint32_t stack) {
        const nb::gil_scoped_acquire locked;
        return nb::cast<bool>(given.attr("is_deliberate")(stack));
    };
    settings.on_request = [given](const Event &event) {
        const nb::gil_scoped_acquire locked;
        if (event.kind == CL_MESSAGE)
            given.attr("on_message")(to_bytes(text_of(event.payload)));
        else
            given.attr("on_report_request")();
    };
    return settings;
}

void bind_lint(nb::module_ &module)
{
    nb::class_<Linter, Listener>(module, "Linter")
        .def("__init__",
             [](Linter *self, nb::handle owner) { new (self) Linter(lint_settings(owner)); })
        .def(
            "read",
            [](Linter &self, const Trace &trace) {
                const Heartbeat heartbeat = python_heartbeat();
                if (trace.tree())
                    self.follow_files(*trace.tree());
                EventReader reader(trace);
                while (const Event *event = reader.next()) {
                    if (event->index % 65536 == 0)
                        heartbeat();
                    self.take(*event, reader.thread(event->thread));
                }
            },
            nb::keep_alive<1, 2>())
        .def("totals",
             [](const Linter &self) {
                 const Linter::Totals &all = self.totals();
                 return nb::make_tuple(all.stores, all.flushes, all.fences, all.transactions,
                                       all.registrations, all.excused_bytes,
                                       to_bytes(all.signature));
             })
        .def("notes", [](const Linter &self, const nb::list &given) {
            std::vector<uint32_t> places;
            for (const nb::handle place : given)
                places.push_back(nb::cast<uint32_t>(place));
            const Linter::Notes notes = self.notes(places);
            return nb::make_tuple(notes_of(notes.summed), notes_of(notes.listed));
        });
}

nb::list list_of(const std::vector<std::string> &values)
{
    nb::list result;
    for (const std::string &value : values)
        result.append(to_bytes(value));
    return result;
}

void bind_import(nb::module_ &module)
{
    nb::class_<LogImporter>(module, "LogImporter")
        .def("__init__",
             [](LogImporter *self, nb::handle log_label, nb::handle images, nb::handle trace,
                nb::handle trace_label, nb::handle files, bool markers_are_operations) {
                 new (self) LogImporter({text(log_label), texts(images), text(trace),
                                         text(trace_label), texts(files), markers_are_operations},
                                        python_heartbeat());
             })
        .def("feed",
             [](LogImporter &self, const nb::bytes &records, uint64_t position) {
                 self.feed({records.c_str(), records.size()}, position);
             })
        .def("check_whole", &LogImporter::check_whole)
        .def("finish", [](LogImporter &self, const nb::bytes &info) { self.finish(text(info)); })
        .def("found", [](const LogImporter &self) {
            const LogImporter::Findings &found = self.found();
            nb::list markers;
            for (const LogImporter::Marker &marker : found.markers)
                markers.append(nb::make_tuple(to_bytes(marker.text), marker.follows_barrier));
            nb::list mappings;
            for (const auto &[address, bytes] : found.mappings)
                mappings.append(nb::make_tuple(address, bytes));
            return nb::make_tuple(found.stores, found.flushes, found.fences, found.stray_stores,
                                  found.ambiguous_flushes, found.may_lack_offset,
                                  list_of(found.files), mappings, list_of(found.stacks), markers);
        });
}

void bind_store_log(nb::module_ &module)
{
    nb::class_<StoreLogWriter, Listener>(module, "StoreLogWriter")
        .def("__init__",
             [](StoreLogWriter *self, nb::handle scratch, bool with_stacks,
                bool ignores_instructions, bool clflush_needs_fence, bool aligns_claims) {
                 new (self) StoreLogWriter(text(scratch), with_stacks, ignores_instructions,
                                           clflush_needs_fence, aligns_claims);
             })
        .def("replay", [](StoreLogWriter &self, nb::handle frames, const nb::callable &write) {
            self.replay(texts(frames), [&](std::string_view block) { write(to_bytes(block)); });
        });
}

// Python's library reads the other compressed formats.
struct Unzstd {
    std::shared_ptr<ZSTD_DStream> stream{ZSTD_createDStream(), ZSTD_freeDStream};

    nb::tuple step(const nb::bytes &input, size_t start, size_t output_max) const
    {
        std::string output(output_max, '\0');
        ZSTD_inBuffer in{input.c_str(), input.size(), std::min(start, input.size())};
        ZSTD_outBuffer out{output.data(), output.size(), 0};
        const size_t hint = ZSTD_decompressStream(stream.get(), &out, &in);
        if (ZSTD_isError(hint))
            throw nb::value_error(ZSTD_getErrorName(hint));
        return nb::make_tuple(nb::bytes(output.data(), out.pos), in.pos, hint == 0);
    }
};

} // namespace

void bind_pmemcheck(nb::module_ &module)
{
    const nb::class_<Listener> listener(module, "Listener");
    bind_lint(module);
    bind_import(module);
    bind_store_log(module);
    nb::class_<Unzstd>(module, "Unzstd").def(nb::init<>()).def("step", &Unzstd::step);
}

} // namespace crashline
