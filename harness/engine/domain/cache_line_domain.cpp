// Persistent memory behind a processor's caches: P4 to P11 and P13 of spec/persistency.md.
#include "domain.hpp"

namespace crashline
{

namespace
{

class CacheLineDomain final : public Domain
{
public:
    CacheLineDomain(PendingStores &pending, Awaits ordinary_store_awaits, uint64_t line_bytes)
        : pending_(pending), ordinary_store_awaits_(ordinary_store_awaits), line_bytes_(line_bytes)
    {
    }

    [[nodiscard]] DomainTraits traits() const override
    {
        return {.line_bytes = line_bytes_,
                .stores_tear = line_bytes_ == LINE_BYTES,
                .has_flushes = true};
    }

    void take(const Event &event) override
    {
        switch (event.kind) {
        case CL_STORE:
            if (event.flags & CL_STORE_NON_TEMPORAL)
                non_temporal_store(event);
            else if (event.role() != 0 && event.role() != CL_STORE_APPENDED)
                pending_.add(event, awaits_if_durable_at_once(event));
            else
                pending_.add(event, ordinary_store_awaits_);
            break;
        case CL_FLUSH:
            flush(event);
            break;
        case CL_RANGE_FLUSH:
            range_flush(event);
            break;
        case CL_FENCE:
            fence(event);
            break;
        case CL_SYNC:
            sync(event);
            break;
        case CL_UNFENCED_END: // P10
            pending_.share(event.thread);
            break;
        case CL_RESIZE: // P11
            pending_.truncate(event);
            break;
        default:
            break;
        }
    }

private:
    // The rules are not inlined, so that `take` costs an ordinary store one jump.
    [[gnu::noinline]] void non_temporal_store(const Event &event) // P7
    {
        std::vector<Selection> &awaiting = awaiting_fence(event.thread);
        const uint64_t end = event.offset + event.payload.size();
        if (line_bytes_ == SECTOR_BYTES) { // P13
            pending_.add(event, Awaits::FLUSH);
            awaiting.push_back({event.offset, end, event.index + 1});
            return;
        }
        pending_.add(event, Awaits::FENCE);
        for (uint64_t line = line_of(event.offset); line < end; line += LINE_BYTES)
            if (awaiting.empty() || awaiting.back().start != line ||
                awaiting.back().includes_shared)
                awaiting.push_back({.start = line,
                                    .end = line + LINE_BYTES,
                                    .private_to = event.thread,
                                    .includes_shared = false});
    }

    [[gnu::noinline]] void flush(const Event &event)
    {
        // P7: it does not reach another thread's non-temporal stores.
        Selection line{.start = line_of(event.offset),
                       .end = line_of(event.offset) + LINE_BYTES,
                       .before = event.index,
                       .private_to = event.thread};
        if (!pending_.write_back(event, line))
            return;
        if (event.flags == CL_CLFLUSH)
            pending_.make_durable(event, {&line, 1}); // P4
        else
            awaiting_fence(event.thread).push_back(line); // P5
    }

    [[gnu::noinline]] void range_flush(const Event &event)
    {
        const Selection range{event.offset, event.range_end(), event.index};
        if (pending_.write_back(event, range))
            awaiting_fence(event.thread).push_back(range);
    }

    [[gnu::noinline]] void fence(const Event &event) // P6
    {
        std::vector<Selection> &awaiting = awaiting_fence(event.thread);
        pending_.make_durable(event, awaiting);
        awaiting.clear();
    }

    [[gnu::noinline]] void sync(const Event &event) // P8
    {
        Selection covered = covered_by_sync(event);
        pending_.make_durable(event, {&covered, 1});
    }

    std::vector<Selection> &awaiting_fence(uint32_t thread)
    {
        if (thread >= awaiting_fence_.size())
            awaiting_fence_.resize(thread + 1);
        return awaiting_fence_[thread];
    }

    PendingStores &pending_;
    Awaits ordinary_store_awaits_;
    uint64_t line_bytes_;
    std::vector<std::vector<Selection>> awaiting_fence_; // by thread
};

template <Awaits ordinary_store_awaits, uint64_t line_bytes>
std::unique_ptr<Domain> make(PendingStores &pending)
{
    return std::make_unique<CacheLineDomain>(pending, ordinary_store_awaits, line_bytes);
}

const DomainName ADR("adr", make<Awaits::FLUSH, LINE_BYTES>);
const DomainName EADR("eadr", make<Awaits::NOTHING, LINE_BYTES>); // P9
const DomainName ADR_IN_SECTORS("adr in sectors", make<Awaits::FLUSH, SECTOR_BYTES>);
const DomainName EADR_IN_SECTORS("eadr in sectors", make<Awaits::NOTHING, SECTOR_BYTES>);

} // namespace

} // namespace crashline
