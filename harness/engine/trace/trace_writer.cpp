#include <fcntl.h>
#include <xxhash.h>
#include <zstd.h>

#include "trace.hpp"

namespace crashline
{

namespace
{

constexpr size_t CHUNK_TARGET_BYTES = 1 << 20;
constexpr int COMPRESSION_LEVEL = 1;

} // namespace

uint64_t chunk_checksum(Bytes header, Bytes stored, uint64_t previous)
{
    const uint64_t seed = XXH3_64bits_withSeed(header.data(), header.size(), previous);
    return XXH3_64bits_withSeed(stored.data(), stored.size(), seed);
}

void each_data_page(const File &file, uint64_t bytes, const Heartbeat &heartbeat,
                    const std::function<void(uint64_t offset, Bytes page)> &visit)
{
    std::vector<uint8_t> buffer(256 * PAGE_BYTES);
    for (const Extent &extent : file.extents()) {
        const uint64_t end = std::min(extent.end, bytes);
        for (uint64_t at = extent.start; at < end; at += buffer.size()) {
            heartbeat();
            const size_t got =
                file.read_at(at, std::span(buffer).first(std::min(buffer.size(), end - at)));
            for (size_t done = 0; done < got; done += PAGE_BYTES) {
                const Bytes page = Bytes(buffer).subspan(done, std::min(PAGE_BYTES, got - done));
                if (!is_zero(page))
                    visit(at + done, page);
            }
        }
    }
}

TraceWriter::TraceWriter(const std::string &path, const std::string &label,
                         const std::vector<PoolInfo> &pools, bool follows_files)
    : file_(path, O_WRONLY | O_CREAT | O_TRUNC, label)
{
    Encoder header;
    header.raw(bytes_of(TRACE_MAGIC));
    header.fixed<uint32_t>(follows_files ? 2 : 1);
    file_.write_at(0, header.bytes());
    position_ = header.bytes().size();

    for (const PoolInfo &pool : pools) {
        begin("POOL");
        chunk_.byte(pool.existed);
        chunk_.number(pool.bytes);
        end_chunk();
    }
}

void TraceWriter::begin(std::string_view tag)
{
    if (tag != tag_ || chunk_.bytes().size() >= CHUNK_TARGET_BYTES)
        end_chunk();
    tag_ = tag;
}

void TraceWriter::end_chunk()
{
    const Bytes raw = chunk_.bytes();
    if (raw.empty())
        return;
    stored_.resize(ZSTD_compressBound(raw.size()));
    const size_t size =
        ZSTD_compress(stored_.data(), stored_.size(), raw.data(), raw.size(), COMPRESSION_LEVEL);
    if (ZSTD_isError(size))
        throw std::bad_alloc();
    const Bytes stored = Bytes(stored_).first(size);

    Encoder header;
    header.raw(bytes_of(tag_));
    header.fixed(static_cast<uint32_t>(stored.size()));
    header.fixed(static_cast<uint32_t>(raw.size()));
    checksum_ = chunk_checksum(header.bytes(), stored, checksum_);
    header.fixed(checksum_);
    file_.write_at(position_, header.bytes());
    file_.write_at(position_ + CHUNK_HEADER_BYTES, stored);
    position_ += CHUNK_HEADER_BYTES + stored.size();
    chunk_.clear();
    offset_ = 0;
}

void TraceWriter::add_data(uint64_t offset, Bytes bytes)
{
    begin("DATA");
    chunk_.number(pool_of(offset));
    chunk_.number(within_pool(offset));
    chunk_.sized(bytes);
}

void TraceWriter::encode(const Event &event, bool has_offset)
{
    const uint64_t offset = has_offset ? within_pool(event.offset) : offset_;
    chunk_.byte(event.kind);
    chunk_.byte(event.flags);
    chunk_.number(event.stack);
    chunk_.difference(offset, offset_);
    chunk_.sized(event.payload);
    offset_ = offset;
}

void TraceWriter::add_event(const Event &event, ThreadInfo thread)
{
    begin("EVNT");
    if (event.thread != thread_) {
        thread_ = event.thread;
        Encoder ids;
        ids.fixed(thread_);
        ids.fixed(thread.pid);
        ids.fixed(thread.tid);
        encode({.kind = CL_THREAD, .payload = ids.bytes()}, false);
    }
    if (event.has_offset() && pool_of(event.offset) != pool_) {
        pool_ = pool_of(event.offset);
        Encoder number;
        number.fixed(pool_);
        encode({.kind = KIND_POOL, .payload = number.bytes()}, false);
    }
    encode(event, event.has_offset());
    events_++;
}

void TraceWriter::add_in_chunks(std::string_view tag, Bytes bytes)
{
    for (size_t at = 0; at < bytes.size(); at += CHUNK_TARGET_BYTES) {
        begin(tag);
        chunk_.raw(bytes.subspan(at, std::min(CHUNK_TARGET_BYTES, bytes.size() - at)));
    }
}

void TraceWriter::finish(std::string_view info, const std::optional<FileTable> &table)
{
    Encoder encoded;
    if (table)
        table->encode(encoded);
    add_in_chunks("TREE", encoded.bytes());
    add_in_chunks("INFO", bytes_of(info));
    begin("DONE");
    chunk_.number(events_);
    end_chunk();
}

} // namespace crashline
