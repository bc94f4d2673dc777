// A persistence domain: the rules that say when a store becomes durable (spec/persistency.md).
//
// A Domain takes every event, and tells its PendingStores what the event adds to the stores that
// are not yet durable, and what it takes from them. It never looks at the bytes. There are two
// kinds of PendingStores: one turns them into crash points, and lint's reports those that are left.
//
// To add a domain, write its rules and its DomainName in a file of their own, and add that name to
// `Domain` in settings.py. What is not a pool's contents, such as a file's name, can be given to
// PendingStores as stores to further lines.
#pragma once

#include <memory>

#include "event.hpp"

namespace crashline
{

// What a new store needs in order to become durable.
enum class Awaits : uint8_t {
    FLUSH,   // or a sync
    FENCE,   // it is non-temporal, and so private to its thread until `share`
    SYNC,    // and nothing else will do
    NOTHING, // it is durable once its instruction completes
    // No image shows it before a later store persists, so it may as well be durable now.
    LATER_STORE,
};

// Selects pending stores: those to [start, end) that came before an event.
struct Selection {
    static constexpr uint32_t EVERY_THREAD = UINT32_MAX;

    uint64_t start = 0, end = 0;
    uint64_t before = UINT64_MAX;
    uint32_t private_to = EVERY_THREAD; // whose private stores it includes
    bool includes_shared = true;

    // `owner` is the thread that the store is private to, or 0 if it is shared.
    [[nodiscard]] bool includes(uint64_t event, uint32_t owner) const
    {
        return event < before &&
               (owner == 0 ? includes_shared : owner == private_to || private_to == EVERY_THREAD);
    }
};

// The stores that are not yet durable.
class PendingStores
{
public:
    PendingStores() = default;
    PendingStores(const PendingStores &) = delete;
    PendingStores &operator=(const PendingStores &) = delete;
    virtual ~PendingStores() = default;

    virtual void add(const Event &store, Awaits awaits) = 0;
    // A flush starts to write these back. Returns false only if none is pending.
    virtual bool write_back(const Event &flush, const Selection &selection) = 0;
    // A crash point comes before `cause` if it makes any store durable. May reorder `selections`.
    virtual void make_durable(const Event &cause, std::span<Selection> selections) = 0;
    // The thread's private stores become shared.
    virtual void share(uint32_t thread) = 0;
    // Drops the stores past the pool's new end.
    virtual void truncate(const Event &resize) = 0;
};

struct DomainTraits {
    uint64_t line_bytes; // LINE_BYTES or SECTOR_BYTES: the stores within one persist in order
    bool stores_tear;    // between the words of one line
    bool has_flushes;    // flushes, fences and non-temporal stores mean something
};

class Domain
{
public:
    Domain() = default;
    Domain(const Domain &) = delete;
    Domain &operator=(const Domain &) = delete;
    virtual ~Domain() = default;

    [[nodiscard]] virtual DomainTraits traits() const = 0;
    virtual void take(const Event &event) = 0;
};

using MakeDomain = std::unique_ptr<Domain>(PendingStores &);

// A constant of this type makes a domain known to make_domain.
struct DomainName {
    DomainName(std::string_view name, MakeDomain *make) noexcept;
};

// `name` is that of --domain. `pending` must outlive the result.
std::unique_ptr<Domain> make_domain(std::string_view name, PendingStores &pending);

// P8, which all domains share: a sync covers its range as it was when the call began.
inline Selection covered_by_sync(const Event &sync)
{
    const uint64_t events_during = sync.payload.size() >= 16 ? sync.payload_word(1) : 0;
    const uint64_t before = sync.index - std::min(events_during, sync.index);
    if (sync.flags == CL_SYNC_ALL)
        return {0, UINT64_MAX, before};
    return {sync.offset, sync.range_end(), before};
}

// P11, for a store that stands for a change to a file. A crash point comes before the change, which
// is the first of the stores that are joined.
inline Awaits awaits_if_durable_at_once(const Event &store)
{
    return store.continues_store() || store.role() == CL_STORE_CLEARED ? Awaits::LATER_STORE
                                                                       : Awaits::NOTHING;
}

} // namespace crashline
