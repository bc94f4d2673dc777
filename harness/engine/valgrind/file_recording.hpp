// Under CL_MODE_FILES: turns the tool's records of files into a FileTable, and into stores to the
// words that stand for names and sizes.
#pragma once

#include "collector.hpp"
#include "file_contents.hpp"
#include "folder_scan.hpp"

namespace crashline
{

// The offsets of its events are those within a file, plus `pool_start` of the file's number.
class FileRecording final : public RecordFilter
{
public:
    // Tells the session which files are in the pools now.
    FileRecording(const Session &session, std::vector<std::string> pool_paths,
                  const std::string &scratch_path, Heartbeat heartbeat);

    // Call once, before the first record.
    void read_initial_data(const std::function<void(uint64_t offset, Bytes page)> &visit);
    void take(const ThreadRecord &record, const Pass &pass) override;
    [[nodiscard]] std::string path_of(uint32_t file) const override;

    // Throws unless the records add up to the pools as they now are.
    void verify() const;
    // Nothing if the pools are single files with the names and sizes that they had at first.
    [[nodiscard]] std::optional<FileTable> table() const;

private:
    // A record that waits for its file to get a name in a pool.
    struct Held {
        uint64_t thread, moment;
        cl_record head;
        std::vector<uint8_t> payload;
    };
    struct Followed {
        uint64_t bytes = 0;
        uint32_t name = NO_FILE; // its latest
        Extent cut_off{};        // bytes past its size that the image still has
        uint64_t cut_at = 0;     // the moment of the last cut
        std::vector<Held> held;
        uint64_t held_bytes = 0;
        bool has_lost_records = false;
    };

    void add_file(const ThreadRecord &record);
    [[nodiscard]] bool is_held(uint32_t file) const;
    void hold(uint32_t file, const ThreadRecord &record);
    void release(uint32_t file, const Pass &pass);
    void take_of_file(uint32_t file, const ThreadRecord &record, const Pass &pass);
    uint32_t number_of_name(const cl_binding &binding);
    void change_names(const ThreadRecord &record, const Pass &pass);
    void add_change(FileChange change, std::array<uint32_t, 2> synced_by,
                    const ThreadRecord &record, const Pass &pass);
    void store(uint32_t file, const ThreadRecord &record, const Pass &pass);
    void resize(uint32_t file, const ThreadRecord &record, const Pass &pass);
    void sync(uint32_t file, const ThreadRecord &record, const Pass &pass);
    void sync_all(const ThreadRecord &record, const Pass &pass);
    void clear_after_sync(uint32_t file, const ThreadRecord &record, const Pass &pass);
    void clear(uint32_t file, uint64_t end, uint8_t role, const ThreadRecord &record,
               const Pass &pass);
    [[nodiscard]] std::string path_of_name(uint32_t name) const;
    void verify_file(uint32_t ours, const FolderScan &found, uint32_t theirs) const;

    std::vector<std::string> pool_paths_;
    Heartbeat heartbeat_;
    bool on_disk_;
    FolderScan scan_;
    FileTable &table_ = scan_.table;
    FileContents contents_;
    std::vector<Followed> files_;
    std::vector<uint32_t> named_;                                // by name: its file now
    std::map<std::pair<uint32_t, std::string>, uint32_t> names_; // by folder and text
    uint64_t moment_ = 0;                                        // counts records
    std::unordered_map<uint64_t, uint64_t> sync_moments_; // by thread: when it last began one
    uint64_t held_bytes_ = 0;
};

} // namespace crashline
