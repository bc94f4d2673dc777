// The engine's end of a session with the Valgrind tool.
#pragma once

#include <map>
#include <unordered_map>

#include "session.h"
#include "stack_table.hpp"
#include "trace.hpp"

namespace crashline
{

// The path of each file that the workload changed, with the sum of its CL_CHANGED flags.
using SideFiles = std::map<std::string, uint32_t>;

// A CL_PLACE record, and how many events came before it.
struct Place {
    uint32_t kind, pid, stack;
    uint64_t events;
    cl_place_details details;
};

// The CL_PRINTED and CL_REPLY records.
struct Printing {
    std::string text;
    // The number of events so far, with the size of `text` or that which a CL_REPLY gave.
    std::vector<std::pair<uint64_t, uint64_t>> marks;
    bool is_complete = true;
};

// The CL_REMARK records of one kind and stack.
struct Remark {
    uint64_t first_offset = 0, count = 0;
};
using Remarks = std::map<std::pair<uint8_t, uint32_t>, Remark>; // by kind and stack
struct ThreadRecord {
    uint64_t thread; // pid << 32 | tid
    cl_record head;
    Bytes payload;

    // Whether its offset is that of a pool, or under CL_MODE_FILES of a file.
    [[nodiscard]] bool is_of_file() const
    {
        const bool is_event = head.kind <= CL_UNMAP || head.kind >= CL_ANNOTATION;
        return head.kind == CL_NEW_MODE || (is_event && Event{.kind = head.kind}.has_offset());
    }
};

// Stands between the ring and the collector, under CL_MODE_FILES.
class RecordFilter
{
public:
    using Pass = std::function<void(const ThreadRecord &)>;

    RecordFilter() = default;
    RecordFilter(const RecordFilter &) = delete;
    RecordFilter &operator=(const RecordFilter &) = delete;
    virtual ~RecordFilter() = default;

    virtual void take(const ThreadRecord &record, const Pass &pass) = 0;
    // One that leads to the file now, or else "".
    [[nodiscard]] virtual std::string path_of(uint32_t file) const = 0;
};

class Session
{
public:
    // With `tracked_bytes`, there is room to track reads of pools of those sizes.
    Session(const std::string &path, uint32_t mode,
            const std::vector<uint64_t> &tracked_bytes = {});

    cl_session *operator->() const { return reinterpret_cast<cl_session *>(memory_.data()); }
    [[nodiscard]] cl_tracking &tracking() const
    {
        return *reinterpret_cast<cl_tracking *>(operator->() + 1);
    }
    // Makes sure that the disk has room for that part of the session.
    void reserve(const void *start, uint64_t bytes) const;
    // Tells the tool which files the pools are now.
    void follow(const std::vector<std::string> &pool_paths) const;
    // Under CL_MODE_FILES, after `follow`: the files by their numbers.
    void follow_files(std::span<const cl_pool> files) const;
    // Makes ready for a run. No process may be logging.
    void restart(bool recording) const;
    // What the tool could not follow, or nothing.
    [[nodiscard]] std::string refusal() const;

private:
    File file_;
    Mapping memory_;
};

// Turns the records in a session's ring into events.
class Collector
{
public:
    using Sink = std::function<void(const Event &, ThreadInfo)>;

    Collector(const Session &session, StackTable &stacks, Sink sink,
              RecordFilter *filter = nullptr);

    // Takes what is in the ring, and returns how many bytes that was.
    uint64_t drain();
    // Frees the lock if its holder has died, logging the store that it was making.
    void recover_from_death();
    [[nodiscard]] const SideFiles &side_files() const { return side_files_; }
    [[nodiscard]] const Printing &printing() const { return printing_; }
    [[nodiscard]] const Remarks &remarks() const { return remarks_; }
    // In order, and then the last wait of each thread that has not ended.
    [[nodiscard]] std::vector<Place> places() const;

private:
    void receive(const cl_record &record, Bytes payload);
    void take(const cl_record &record, Bytes payload);
    void take_place(const cl_record &record, Bytes payload);
    void take_remark(const cl_record &record);
    void take_printed(const cl_record &record, Bytes payload);
    [[nodiscard]] uint32_t stack_of(const cl_record &record) const;
    void switch_thread(uint64_t id);
    Bytes sync_payload(const cl_record &record, Bytes payload);
    void log_intended_store(const cl_intent &intent);

    const Session &session_;
    StackTable &stacks_;
    Sink sink_;
    RecordFilter *filter_;
    std::vector<uint8_t> buffer_;
    std::vector<uint32_t> stack_numbers_; // by the tool's number
    std::unordered_map<uint64_t, uint32_t> thread_numbers_;
    std::unordered_map<uint64_t, uint64_t> sync_starts_; // by thread id: the count of events then
    Encoder sync_payload_;
    SideFiles side_files_;
    Printing printing_;
    Remarks remarks_;
    std::vector<Place> places_;
    std::map<uint64_t, Place> waits_; // by thread id
    uint64_t thread_id_ = 0;
    uint32_t thread_ = 0;
    uint32_t thread_count_ = 0;
    uint64_t event_count_ = 0;
};

} // namespace crashline
