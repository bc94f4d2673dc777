#include "collector.hpp"

#include <algorithm>
#include <atomic>
#include <fcntl.h>
#include <fstream>
#include <sys/stat.h>
#include <unistd.h>

namespace crashline
{

namespace
{

constexpr size_t PRINTED_MAX_BYTES = 16 << 20;

bool has_died(uint32_t pid)
{
    std::ifstream file("/proc/" + std::to_string(pid) + "/stat");
    std::string status;
    if (!std::getline(file, status))
        return access(("/proc/" + std::to_string(pid)).c_str(), F_OK) != 0;
    // A zombie leader may still have threads, which the kernel lists beside it.
    struct stat tasks{};
    return status.compare(status.rfind(')'), 3, ") Z") == 0 &&
           (stat(("/proc/" + std::to_string(pid) + "/task").c_str(), &tasks) != 0 ||
            tasks.st_nlink <= 3);
}

} // namespace

Session::Session(const std::string &path, uint32_t mode, const std::vector<uint64_t> &tracked_bytes)
    : file_(path, O_RDWR | O_CREAT | O_TRUNC, "a scratch file")
{
    std::vector<cl_pool> pools;
    uint64_t pages = 0;
    for (const uint64_t size : tracked_bytes) {
        pools.push_back({.table_start = pages,
                         .table_pages = whole_pages(size) / PAGE_BYTES,
                         .image_start = pool_start(pools.size())});
        pages += pools.back().table_pages;
    }
    uint64_t bytes = sizeof(cl_session);
    if (mode & CL_MODE_TRACK)
        bytes += sizeof(cl_tracking) + pages * sizeof(uint32_t);
    file_.resize(bytes);
    memory_ = Mapping(&file_, bytes);
    reserve(memory_.data(),
            mode & CL_MODE_RECORD ? offsetof(cl_session, pools) : offsetof(cl_session, ring));
    reserve((*this)->pools, mode & CL_MODE_FILES ? sizeof(cl_session) - offsetof(cl_session, pools)
                                                 : CL_POOLS_MAX * sizeof(cl_pool));
    (*this)->mode = mode;
    (*this)->engine_pid = getpid();
    std::ranges::copy(pools, (*this)->pools);
}

void Session::reserve(const void *start, uint64_t bytes) const
{
    errno = posix_fallocate(file_.fd(), static_cast<const uint8_t *>(start) - memory_.data(),
                            static_cast<off_t>(bytes));
    if (errno != 0)
        fail_with_errno("write " + file_.label());
}

void Session::follow(const std::vector<std::string> &pool_paths) const
{
    if (pool_paths.size() > CL_POOLS_MAX)
        throw Error("there are more than 64 pools, which is the limit. Use fewer files.");
    cl_session &session = *operator->();
    session.pool_count = 0;
    for (const std::string &path : pool_paths) {
        if (path.size() >= CL_PATH_BYTES)
            throw Error("the pool's path is too long. Use a shorter one.");
        std::memcpy(session.pool_paths[session.pool_count], path.c_str(), path.size() + 1);
        cl_pool &pool = session.pools[session.pool_count++];
        if (session.mode & CL_MODE_FILES)
            continue;
        struct stat status{};
        pool.exists = stat(path.c_str(), &status) == 0;
        pool.device = status.st_dev;
        pool.inode = status.st_ino;
        pool.bytes = size_of(status);
    }
}

void Session::follow_files(std::span<const cl_pool> files) const
{
    cl_session *session = operator->();
    std::vector<uint32_t *> used;
    for (const cl_pool &old : std::span(session->pools, session->file_count))
        used.push_back(cl_inode_slot(session, old.device, old.inode));
    for (uint32_t *slot : used)
        *slot = 0;
    std::ranges::copy(files, session->pools);
    session->file_count = files.size();
    for (uint32_t number = 0; number < files.size(); number++)
        if (files[number].exists)
            cl_index_file(session, number);
}

void Session::restart(bool recording) const
{
    cl_session &session = *operator->();
    session.lock = 0;
    session.intent = {};
    session.last_thread = 0;
    session.stack_count = 0;
    session.unfenced_count = 0;
    session.tail = session.head;
    session.refused = session.fence_awaited = 0;
    session.recording = recording;
}

std::string Session::refusal() const
{
    const char *text = (*this)->refusal;
    return (*this)->refused ? std::string(text, strnlen(text, sizeof(cl_session::refusal))) + "."
                            : "";
}

Collector::Collector(const Session &session, StackTable &stacks, Sink sink, RecordFilter *filter)
    : session_(session), stacks_(stacks), sink_(std::move(sink)), filter_(filter)
{
}

uint64_t Collector::drain()
{
    const uint64_t tail = session_->tail;
    const uint64_t bytes = std::atomic_ref(session_->head).load(std::memory_order_acquire) - tail;
    const uint64_t start = tail % CL_RING_BYTES;
    const uint64_t first = std::min(bytes, CL_RING_BYTES - start);
    buffer_.assign(session_->ring + start, session_->ring + start + first);
    buffer_.insert(buffer_.end(), session_->ring, session_->ring + (bytes - first));
    std::atomic_ref(session_->tail).store(tail + bytes, std::memory_order_release);

    for (Decoder decoder(buffer_); !decoder.done();) {
        const auto record = decoder.fixed<cl_record>();
        receive(record, decoder.raw((record.payload_bytes + 7U) & ~7U).first(record.payload_bytes));
    }
    return bytes;
}

void Collector::receive(const cl_record &record, Bytes payload)
{
    if (!filter_ || record.kind == CL_THREAD) {
        take(record, payload);
        return;
    }
    const uint64_t thread = thread_id_;
    filter_->take({thread, record, payload}, [this](const ThreadRecord &passed) {
        if (passed.thread != thread_id_)
            switch_thread(passed.thread);
        take(passed.head, passed.payload);
    });
    if (thread != thread_id_)
        switch_thread(thread);
}

void Collector::switch_thread(uint64_t id)
{
    thread_id_ = id;
    const auto known = thread_numbers_.find(id);
    thread_ = known == thread_numbers_.end() ? 0 : known->second;
}

// Adds the number of events that came while the sync ran, if there were any.
Bytes Collector::sync_payload(const cl_record &record, Bytes payload)
{
    const auto start = sync_starts_.find(thread_id_);
    if (record.flags == CL_SYNC_WRITE || start == sync_starts_.end() ||
        start->second == event_count_)
        return payload;
    sync_payload_.clear();
    sync_payload_.raw(payload.first(WORD_BYTES));
    sync_payload_.fixed(event_count_ - start->second);
    sync_payload_.raw(payload.subspan(std::min<size_t>(2 * WORD_BYTES, payload.size())));
    return sync_payload_.bytes();
}

uint32_t Collector::stack_of(const cl_record &record) const
{
    return record.stack < stack_numbers_.size() ? stack_numbers_[record.stack] : 0;
}

void Collector::take_place(const cl_record &record, Bytes payload)
{
    const Place place{record.flags, static_cast<uint32_t>(thread_id_ >> 32), stack_of(record),
                      event_count_, Decoder(payload).fixed<cl_place_details>()};
    if (record.flags == CL_PLACE_WAIT)
        waits_[thread_id_] = place;
    else
        places_.push_back(place);
}

void Collector::take_remark(const cl_record &record)
{
    const uint32_t stack = stack_of(record);
    if (record.flags != CL_REMARK_NO_ADDRESS) {
        remarks_.try_emplace({record.flags, stack}, record.offset).first->second.count++;
        return;
    }
    remarks_.erase({CL_REMARK_ADDRESS, stack});
    remarks_.erase({CL_REMARK_POOL_ADDRESS, stack});
}

void Collector::take_printed(const cl_record &record, Bytes payload)
{
    std::string &text = printing_.text;
    if (record.flags == CL_PRINTED_UNSEEN || text.size() + payload.size() > PRINTED_MAX_BYTES)
        printing_.is_complete = false;
    if (!printing_.is_complete)
        return;
    text += text_of(payload);
    if (!printing_.marks.empty() && printing_.marks.back().first == event_count_)
        printing_.marks.pop_back();
    printing_.marks.emplace_back(event_count_, text.size());
}

std::vector<Place> Collector::places() const
{
    std::vector<Place> all = places_;
    for (const auto &[thread, wait] : waits_)
        all.push_back(wait);
    return all;
}

void Collector::take(const cl_record &record, Bytes payload)
{
    if (record.kind == CL_THREAD) {
        switch_thread(record.offset);
    } else if (record.kind == CL_THREAD_END) {
        thread_numbers_.erase(thread_id_);
        sync_starts_.erase(thread_id_);
        waits_.erase(thread_id_);
    } else if (record.kind == CL_PLACE) {
        take_place(record, payload);
    } else if (record.kind == CL_REMARK) {
        take_remark(record);
    } else if (record.kind == CL_PRINTED) {
        take_printed(record, payload);
    } else if (record.kind == CL_REPLY) {
        if (printing_.marks.empty() || printing_.marks.back().first != event_count_)
            printing_.marks.emplace_back(event_count_, record.offset);
    } else if (record.kind == CL_SYNC_BEGINS) {
        sync_starts_[thread_id_] = event_count_;
    } else if (record.kind == CL_SIDE_FILE) {
        side_files_[std::string(text_of(payload))] |= record.flags;
    } else if (record.kind == CL_STACK) {
        stack_numbers_.resize(std::max<size_t>(stack_numbers_.size(), record.stack + 1));
        stack_numbers_[record.stack] = stacks_.number_of(text_of(payload));
    } else {
        if (thread_ == 0)
            thread_ = thread_numbers_[thread_id_] = ++thread_count_;
        if (record.kind == CL_SYNC)
            payload = sync_payload(record, payload);
        const Event event{.kind = record.kind,
                          .flags = record.flags,
                          .thread = thread_,
                          .stack = stack_of(record),
                          .offset = record.offset,
                          .index = event_count_++,
                          .payload = payload};
        sink_(event, {static_cast<uint32_t>(thread_id_ >> 32), static_cast<uint32_t>(thread_id_)});
    }
}

void Collector::log_intended_store(const cl_intent &intent)
{
    const size_t number = pool_of(intent.offset);
    const std::string path = filter_ ? filter_->path_of(number) : session_->pool_paths[number];
    if (path.empty())
        return;
    const File pool(path, O_RDONLY, "the pool");
    std::vector<uint8_t> bytes(CL_PAYLOAD_MAX_BYTES);
    cl_record record{CL_STORE, static_cast<uint8_t>(intent.flags), 0, intent.stack, intent.offset};
    const uint64_t end =
        std::min(intent.offset + intent.bytes, pool_start(number) + session_->pools[number].bytes);
    for (; record.offset < end; record.offset += bytes.size()) {
        bytes.resize(std::min(bytes.size(), end - record.offset));
        if (pool.read_at(within_pool(record.offset), bytes) < bytes.size())
            break;
        receive(record, bytes);
        record.flags |= CL_STORE_JOINED;
    }
}

void Collector::recover_from_death()
{
    const std::atomic_ref lock(session_->lock);
    const uint32_t holder = lock.load();
    if (holder == 0 || !has_died(holder) || lock.load() != holder)
        return;
    drain();
    const cl_intent intent = std::exchange(session_->intent, {});
    if (intent.bytes > 0 && !(session_->mode & CL_MODE_REGISTERED)) {
        switch_thread(intent.thread);
        log_intended_store(intent);
        take({CL_DEATH, CL_KILLED, 0, 0, 0}, {});
    }
    session_->last_thread = 0;
    lock.store(0);
}

} // namespace crashline
