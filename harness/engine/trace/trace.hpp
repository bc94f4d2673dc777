// Reading and writing the file of spec/trace-format.md.
#pragma once

#include "codec.hpp"
#include "file_table.hpp"
#include "image.hpp"

namespace crashline
{

constexpr uint32_t TRACE_VERSION = 2; // the latest, which only a trace that follows files has
constexpr std::string_view TRACE_MAGIC{"\x89"
                                       "CRL\r\n\x1a\n",
                                       8};
constexpr size_t CHUNK_HEADER_BYTES = 20;
constexpr size_t CHUNK_MAX_BYTES = 16 << 20;
constexpr uint8_t KIND_POOL = 11;
constexpr uint8_t FIRST_OPTIONAL_KIND = 128;

// Covers a chunk's first 12 bytes and its contents, and through `previous` all before it.
uint64_t chunk_checksum(Bytes header, Bytes stored, uint64_t previous);

struct PoolInfo {
    bool existed = false;
    uint64_t bytes = 0;
};

// Visits the pages among a file's first `bytes` that are not all zeros.
void each_data_page(const File &file, uint64_t bytes, const Heartbeat &heartbeat,
                    const std::function<void(uint64_t offset, Bytes page)> &visit);

class TraceWriter
{
public:
    TraceWriter(const std::string &path, const std::string &label,
                const std::vector<PoolInfo> &pools, bool follows_files);

    // All of the initial image comes before the first event.
    void add_data(uint64_t offset, Bytes bytes);
    void add_event(const Event &event, ThreadInfo thread);
    void finish(std::string_view info, const std::optional<FileTable> &table);

private:
    void begin(std::string_view tag);
    void end_chunk();
    void add_in_chunks(std::string_view tag, Bytes bytes);
    void encode(const Event &event, bool has_offset);

    File file_;
    uint64_t position_ = 0;
    uint64_t checksum_ = 0;
    std::string_view tag_;
    Encoder chunk_;
    std::vector<uint8_t> stored_;
    uint64_t events_ = 0;
    uint64_t offset_ = 0;
    uint32_t thread_ = 0, pool_ = 0;
};

// A trace whose every checksum has been verified.
class Trace
{
public:
    Trace(const std::string &path, const Heartbeat &heartbeat);

    // Those of the image. With a tree there is one more than the user gave.
    [[nodiscard]] const std::vector<PoolInfo> &pools() const { return pools_; }
    [[nodiscard]] const std::vector<PoolInfo> &given_pools() const { return given_pools_; }
    [[nodiscard]] bool follows_files() const { return version_ >= 2; }
    // Null if each pool is one file, whose name and size are as events say.
    [[nodiscard]] const FileTree *tree() const { return tree_.get(); }
    [[nodiscard]] const std::string &info() const { return info_; }
    [[nodiscard]] uint64_t event_count() const { return event_count_; }
    [[nodiscard]] uint64_t checksum() const { return checksum_; }
    // The uncompressed size of the initial images and the events.
    [[nodiscard]] uint64_t content_bytes() const { return content_bytes_; }

    // The first bytes of the initial image, by which libraries know their pools.
    [[nodiscard]] std::string signature() const;
    // Makes `image` the initial image.
    void load_initial(Image &image, const Heartbeat &heartbeat) const;

private:
    friend class EventReader;

    struct Chunk {
        uint64_t position;
        uint32_t stored_bytes, raw_bytes;
    };

    // The range of the image that a pool's number, or with a tree a file's, stands for.
    [[nodiscard]] Extent range_of(uint64_t number) const;
    uint64_t read_header();
    void lay_out_files();
    void take_chunk(std::string_view tag, const Chunk &chunk);
    void unpack(const Chunk &chunk, std::vector<uint8_t> &out) const;
    [[noreturn]] void damaged(uint64_t position, const std::string &what) const;
    [[noreturn]] void newer(const std::string &what) const;

    File file_;
    uint32_t version_ = 0;
    std::vector<PoolInfo> pools_, given_pools_;
    std::vector<uint8_t> encoded_table_; // until it is decoded
    std::unique_ptr<FileTree> tree_;
    std::vector<Chunk> data_, events_;
    std::string info_;
    uint64_t event_count_ = 0;
    uint64_t checksum_ = 0;
    uint64_t content_bytes_ = 0;
};

// Streams a trace's events, a chunk in memory at a time, and checks each against the pool's size.
class EventReader
{
public:
    explicit EventReader(const Trace &trace);

    // The next event, or null at the end.
    const Event *next();
    [[nodiscard]] ThreadInfo thread(uint32_t number) const { return threads_.at(number - 1); }

private:
    bool decode();
    void switch_thread();
    void check_event();
    void check_change();

    const Trace &trace_;
    size_t chunks_read_ = 0;
    std::vector<uint8_t> buffer_;
    Decoder decoder_;
    Event event_;
    uint64_t count_ = 0, changes_ = 0;
    uint64_t offset_ = 0; // within the pool or file
    Extent range_;        // of the pool or file that the following events are in
    std::vector<PoolInfo> pools_;
    std::vector<ThreadInfo> threads_;
};

} // namespace crashline
