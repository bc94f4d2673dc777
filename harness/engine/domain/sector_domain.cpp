// Files on block storage: P12 and D1 to D7 of spec/persistency.md.
#include <unordered_map>

#include "domain.hpp"

namespace crashline
{

namespace
{

class SectorDomain final : public Domain
{
public:
    SectorDomain(PendingStores &pending, bool is_ordered)
        : pending_(pending), is_ordered_(is_ordered)
    {
    }

    [[nodiscard]] DomainTraits traits() const override
    {
        return {.line_bytes = SECTOR_BYTES, .stores_tear = false, .has_flushes = false};
    }

    void take(const Event &event) override
    {
        if (event.kind == CL_STORE)
            store(event);
        else if (event.kind == CL_SYNC)
            sync(event);
        else if (event.kind == CL_RESIZE) // P11, in a trace that does not follow files
            pending_.truncate(event);
    }

private:
    struct Change {
        uint64_t offset, event;
    };

    // A change to a name or a size shows only once both its own word and the count have persisted.
    // So leaving the own words pending lets changes persist apart (D2, D3), and leaving the count
    // pending makes them persist in order (D7).
    [[nodiscard]] Awaits awaits(const Event &store) const
    {
        switch (store.role()) {
        case CL_STORE_NAME:
        case CL_STORE_SIZE:
        case CL_STORE_APPENDED:
            return is_ordered_ ? Awaits::LATER_STORE : Awaits::SYNC;
        case CL_STORE_COUNT:
        case CL_STORE_CLEARED:
            return is_ordered_ && store.role() == CL_STORE_COUNT ? Awaits::SYNC
                                                                 : awaits_if_durable_at_once(store);
        default:
            return Awaits::SYNC;
        }
    }

    void store(const Event &event)
    {
        pending_.add(event, awaits(event));
        if (event.role() == CL_STORE_COUNT && is_ordered_)
            count_offset_ = event.offset;
        if ((event.role() == CL_STORE_NAME || event.role() == CL_STORE_SIZE) && !is_ordered_)
            for (const uint32_t file : ChangeWord::of(event.payload_word(0)).synced_by)
                changes_[file].push_back({event.offset, event.index});
    }

    void sync(const Event &event) // P8, D5, D6
    {
        const Selection range = covered_by_sync(event);
        std::vector<Selection> covered{range};
        const auto cover = [&](uint64_t offset) {
            covered.push_back({offset, offset + WORD_BYTES, range.before});
        };
        if (count_offset_)
            cover(*count_offset_);
        if (const std::optional<uint64_t> file = event.synced_file()) {
            std::erase_if(changes_[*file], [&](const Change &change) {
                cover(change.offset);
                return change.event < range.before;
            });
        }
        pending_.make_durable(event, covered);
    }

    PendingStores &pending_;
    bool is_ordered_;
    std::optional<uint64_t> count_offset_;
    std::unordered_map<uint64_t, std::vector<Change>> changes_; // by a file whose sync covers them
};

std::unique_ptr<Domain> make_disk(PendingStores &pending)
{
    return std::make_unique<SectorDomain>(pending, false);
}

std::unique_ptr<Domain> make_ordered_disk(PendingStores &pending)
{
    return std::make_unique<SectorDomain>(pending, true);
}

const DomainName DISK("disk", make_disk);
const DomainName ORDERED_DISK("ordered disk", make_ordered_disk);

} // namespace

} // namespace crashline
