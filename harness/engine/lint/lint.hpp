// The checks that need no oracle, in one pass over the events. A Domain says when each store
// becomes durable.
#pragma once

#include <array>
#include <map>
#include <unordered_map>

#include "domain.hpp"
#include "file_checks.hpp"
#include "ranges.hpp"

namespace crashline
{

enum class Fault : uint8_t {
    MISSING_FLUSH,
    MISSING_FENCE,
    OUTSIDE_TRANSACTION,
    OVERLAPPING_TRANSACTIONS,
    OPEN_TRANSACTION,
    REDUNDANT_FLUSH,
    NEEDLESS_FLUSH,
    OVERWRITTEN_STORE,
    NEEDLESS_FENCE,
    MAPPING_WITHOUT_MAP_SYNC,
    UNFENCED_CLFLUSH,
    RENAMED_BEFORE_SYNC,
    UNSYNCED_NAME,
    UNSYNCED_SIZE,
};

// One occurrence of a fault, or the first of several at the same stacks.
struct Note {
    Fault fault;
    uint32_t stack = 0;
    uint32_t earlier_stack = 0; // the flush, store or transaction that it goes with
    uint64_t address = 0;       // an offset in the pool, if there is one
    uint64_t bytes = 0;
    bool flushed = false; // the earlier store was
    // A store of the same bytes again, or a flush that was only claimed. In a library it is
    // excused.
    bool routine = false;
    uint64_t transaction = 0, nesting = 0;
    uint64_t earlier_address = 0, earlier_bytes = 0, earlier_transaction = 0;
    uint64_t count = 1, total_bytes = 0;
    uint32_t change = 0; // the number of the change to a name or a size that it is about
};

struct LintSettings {
    std::string domain;
    bool transactions_only = false;
    // The rest serve pmemcheck's flags.
    bool as_pmemcheck = false;       // believe claimed flushes and fences, and count by store
    bool keeps_stores_apart = false; // neighbours from one source line do not count as one
    bool ignores_instructions = false;
    bool clflush_needs_fence = false;
    bool aligns_claims = false;
    uint64_t rewrite_window = 0; // an identical store fewer events later is excused
    uint64_t listed_max = 0;     // how many occurrences of each fault to keep singly
    // Whether the program meant the locked instruction at that stack as a fence.
    std::function<bool(uint32_t stack)> is_deliberate;
    // Gets CL_MESSAGE and CL_REPORT_NOW.
    std::function<void(const Event &)> on_request;
};

class Linter final : public Listener, private PendingStores
{
public:
    explicit Linter(LintSettings settings);

    // Call first, for a trace that has a tree.
    void follow_files(const FileTree &tree) { files_ = std::make_unique<FileChecks>(tree); }
    void take(const Event &event, ThreadInfo thread) override;

    struct Totals {
        uint64_t stores = 0, flushes = 0, fences = 0, transactions = 0;
        uint64_t registrations = 0, excused_bytes = 0;
        std::string signature; // what was last stored at the start of the pool
    };
    [[nodiscard]] const Totals &totals() const { return totals_; }

    struct Notes {
        std::vector<Note> summed, listed;
    };
    // What would be wrong if the program ended now. Neighbouring stores that are not durable count
    // as one if `places`, by stack, is the same for them.
    [[nodiscard]] Notes notes(const std::vector<uint32_t> &places) const;

private:
    // The bytes of one line that a store was the last to write, while they are not durable.
    struct Piece {
        uint64_t bytes; // a bit for each
        uint64_t event;
        uint32_t stack;
        uint32_t owner;                        // the thread that it is private to, or 0
        uint32_t flusher = 0, flush_stack = 0; // the thread, or 0 while it is dirty
    };
    struct Line {
        std::vector<Piece> pieces;
        uint64_t address = 0;
        uint64_t stored = 0; // a bit for each byte that a piece has or had
        std::array<uint8_t, LINE_BYTES> content;
    };
    using Lines = std::unordered_map<uint64_t, Line>;
    using TransactionId = std::pair<uint32_t, uint64_t>; // the process's, and its own
    struct Transaction {
        uint32_t stack = 0;
        uint64_t nesting = 0;
        Ranges ranges;
        std::vector<uint32_t> threads; // all that have ever been in it
    };
    struct Thread {
        std::vector<TransactionId> transactions;
        bool has_flushed = false;  // since its last fence instruction
        bool awaits_fence = false; // for a store that is pending
        // The thread's last clflush that wrote something back, until its next fence or store
        // elsewhere.
        bool has_unfenced_clflush = false;
        uint32_t clflush_stack = 0;
        uint64_t clflush_line = 0;
        bool next_is_volatile = false;
    };
    struct NoteTable {
        std::map<std::tuple<Fault, uint32_t, uint32_t, bool>, Note> summed;
        std::vector<Note> listed;
        std::array<uint64_t, static_cast<size_t>(Fault::UNSYNCED_SIZE) + 1> counts{};
        void add(const Note &note, uint64_t listed_max);
    };

    void add(const Event &store, Awaits awaits) override;
    bool write_back(const Event &flush, const Selection &selection) override;
    void make_durable(const Event &cause, std::span<Selection> selections) override;
    void share(uint32_t thread) override;
    void truncate(const Event &resize) override;

    // These three are not inlined, so that a plain store need not save the registers that they use.
    [[gnu::noinline]] void take_first_of_thread(const Event &event, ThreadInfo thread);
    [[gnu::noinline]] void take_other(const Event &event, uint32_t pid);
    [[gnu::noinline]] void flush(const Event &event);
    [[nodiscard]] bool is_plain_store(const Event &event) const;
    void store(const Event &event, Thread &thread);
    void change_file(const Event &store, bool is_pending);
    // The stack of a write to the file, or of a change to its size, that is not durable.
    [[nodiscard]] std::optional<uint32_t> pending_in_file(uint32_t file, bool counts_size) const;
    void add_pending_changes(NoteTable &table) const;
    void overwrite(Line &line, uint64_t bytes, const uint8_t *content, const Event &event);
    void claimed_flush(const Event &event);
    bool flush_line(const Event &event, const Selection &selection, Line &line, uint64_t bytes);
    void note_redundant(const Event &flush, const Line &line, std::span<Piece> stores);
    void fence(const Event &event, Thread &thread);
    void remove(const Selection &selection);
    void remove_in_line(const Selection &selection, uint64_t offset, uint64_t bytes);
    void follow_mapping(const Event &event);
    void check_mapping(const Event &event);
    void check_clflush_order(const Event &store, Thread &thread);
    void annotation(const Event &event, Thread &thread, uint32_t pid);
    void transaction(const Event &event, Thread &thread, TransactionId id);
    void check_transactions(const Event &event, const Thread &thread);
    void add_pending(NoteTable &table, const std::vector<uint32_t> &places, uint64_t start,
                     uint64_t end) const;
    void note(const Note &note) { note_table_.add(note, settings_.listed_max); }
    Line *find(uint64_t offset);
    Line &find_or_add(uint64_t offset);
    template <class Visit> void each_pending(uint64_t start, uint64_t end, const Visit &visit);
    template <class Visit>
    [[gnu::noinline]] void each_pending_in_range(uint64_t start, uint64_t end, Visit visit);

    LintSettings settings_;
    std::unique_ptr<Domain> domain_;
    std::unique_ptr<FileChecks> files_;
    Totals totals_;
    NoteTable note_table_;
    Lines lines_;
    std::vector<Lines::node_type> spare_lines_;
    Line *recent_ = nullptr;
    uint64_t recent_offset_ = 0;
    std::vector<Thread> threads_;
    std::map<TransactionId, Transaction> transactions_;
    Ranges ignored_;          // by the checks on transactions
    Ranges without_map_sync_; // of sparse files, and neither reported nor synced since
    std::unordered_map<uint32_t, bool> deliberate_;
    uint64_t base_ = 0;
};

} // namespace crashline
