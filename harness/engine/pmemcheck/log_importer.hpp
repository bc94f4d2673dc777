// The source that reads pmemcheck's store log into a trace.
#pragma once

#include <optional>
#include <unordered_map>

#include "ranges.hpp"
#include "trace_builder.hpp"

namespace crashline
{

struct ImportSettings {
    std::string log_label;
    std::vector<std::string> image_paths; // if empty, the log is only surveyed
    std::string trace_path, trace_label;
    // Of each image, as the log names it. If empty, there must be stores to just one.
    std::vector<std::string> files;
    bool markers_are_operations = false;
};

class LogImporter
{
public:
    LogImporter(ImportSettings settings, const Heartbeat &heartbeat);

    // Takes records, each ended by `|`. `position` is that of the first byte in the log.
    void feed(std::string_view text, uint64_t position);
    // Throws if the last record was left unfinished.
    void check_whole() const;
    void finish(std::string_view info)
    {
        if (builder_)
            builder_->finish(info);
    }

    struct Marker {
        std::string text;
        bool follows_barrier; // a fence completed a flush since the marker before
    };
    struct Findings {
        uint64_t stores = 0, flushes = 0, fences = 0;
        uint64_t stray_stores = 0;      // to memory of no file
        uint64_t ambiguous_flushes = 0; // taken for instructions, though they may be claims
        bool may_lack_offset = false; // some stores were to a part of the file, said to start at 0
        std::vector<std::string> files; // those with stores, in order
        // For each file, the address and size of the first registration that was stored to.
        std::vector<std::pair<uint64_t, uint64_t>> mappings;
        std::vector<std::string> stacks; // as text
        std::vector<Marker> markers;     // only if they are operations
    };
    [[nodiscard]] const Findings &found() const { return found_; }

private:
    struct Registration {
        std::string path;
        uint64_t base; // an address less its offset
        bool is_doubtful;
        std::optional<size_t> pool;            // none if the file is not wanted
        std::pair<uint64_t, uint64_t> mapping; // the latest address and size
        bool has_stores = false;
    };
    struct Pool {
        uint64_t bytes;
        Mapping dirty; // a bit for each line that was stored to since its last flush
    };
    struct Hasher : std::hash<std::string_view> {
        using is_transparent = void;
    };

    // These return false for the start of a record that has a `|` in a name.
    bool record(std::string_view text);
    bool store(std::string_view fields);
    bool register_file(std::string_view fields);
    void flush(std::string_view fields);
    void flush_lines(size_t pool, uint64_t start, uint64_t end);
    [[nodiscard]] bool is_dirty(uint64_t address) const;
    void marker(std::string_view text);
    void note_first_store(Registration &registration);
    uint32_t stack_number(std::string_view frames);
    void emit(Event &&event);

    ImportSettings settings_;
    std::optional<TraceBuilder> builder_;
    std::vector<Pool> pools_;
    Findings found_;
    Ranges mapped_; // each with the number of its registration for a stack
    std::vector<Registration> registrations_;
    std::map<std::tuple<std::string, uint64_t, bool>, uint32_t> registration_numbers_;
    std::unordered_map<std::string, uint32_t, Hasher, std::equal_to<>> stack_numbers_;
    uint64_t stack_bytes_ = 0;
    std::string unfinished_;
    uint64_t position_ = 0; // of the record in hand
    bool has_flushed_ = false, had_barrier_ = false;
    // pmemcheck logs each cpuid of a program's start-up as a fence, unless under --isa-rec=no.
    bool logs_instructions_ = false;
};

} // namespace crashline
